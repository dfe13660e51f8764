//! What JMS clients and AMQP 1.0's filters need of the broker.

mod topic_exchange;
