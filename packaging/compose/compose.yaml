# One broker, with AMQP on localhost:5672 and the console on http://localhost:15672 (guest/guest).
#
#   docker compose up --wait
name: leveret

services:
  leveret:
    image: ${LEVERET_IMAGE:-leveret}
    hostname: leveret
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: ${RABBITMQ_DEFAULT_USER:-guest}
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_DEFAULT_PASS:-guest}
      # For MQTT, STOMP or WebSocket, switch its lines on here and under ports.
      # LEVERET_MQTT_PORT: 1883
      # LEVERET_STOMP_PORT: 61613
      # LEVERET_WEB_MQTT_PORT: 15675
      # LEVERET_WEB_STOMP_PORT: 15674
    # Set a password before you remove 127.0.0.1.
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
      - 127.0.0.1:15692:15692
      # - 127.0.0.1:1883:1883
      # - 127.0.0.1:61613:61613
      # - 127.0.0.1:15675:15675
      # - 127.0.0.1:15674:15674
    volumes:
      - data:/var/lib/rabbitmq

volumes:
  data:
