import com.rabbitmq.jms.admin.RMQConnectionFactory;
import jakarta.jms.*;

/** RabbitMQ's JMS client: a subscriber with a selector gets only the large order. */
public class RabbitOrders {
    public static void main(String[] arguments) throws JMSException {
        RMQConnectionFactory factory = new RMQConnectionFactory();
        factory.setPort(Integer.parseInt(System.getenv().getOrDefault("AMQP_PORT", "5672")));

        try (JMSContext context = factory.createContext()) {
            Topic orders = context.createTopic("orders.new");
            JMSConsumer large = context.createConsumer(orders, "total > 1000");
            context.createProducer().setProperty("total", 20).send(orders, "small");
            context.createProducer().setProperty("total", 5000).send(orders, "large");

            System.out.println(large.receiveBody(String.class, 10_000));
        }
    }
}
