apiVersion: v2
name: leveret
description: An AMQP, MQTT and STOMP broker that works with RabbitMQ's clients and settings
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [amqp, message-broker, rabbitmq]
