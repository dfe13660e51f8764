import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.DefaultConsumer;
import com.rabbitmq.client.Envelope;
import java.io.IOException;
import java.util.concurrent.CountDownLatch;

/** Publishes COUNT messages of 1 KiB with RabbitMQ's Java client, and then consumes and acks each: WithJava URL COUNT. */
public final class WithJava {
    private WithJava() {}

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        int count = Integer.parseInt(arguments[1]);
        try (Connection connection = factory.newConnection()) {
            Channel channel = connection.createChannel();
            String queue = channel.queueDeclare().getQueue();
            byte[] body = new byte[1024];
            for (int sent = 0; sent < count; sent++) {
                channel.basicPublish("", queue, null, body);
            }
            CountDownLatch left = new CountDownLatch(count);
            channel.basicQos(100);
            channel.basicConsume(queue, new DefaultConsumer(channel) {
                @Override
                public void handleDelivery(String tag, Envelope envelope, AMQP.BasicProperties properties, byte[] received)
                        throws IOException {
                    channel.basicAck(envelope.getDeliveryTag(), false);
                    left.countDown();
                }
            });
            left.await();
        }
    }
}
