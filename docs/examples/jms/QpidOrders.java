import jakarta.jms.*;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Qpid JMS: a durable subscription with a selector gets the large order of a transaction. */
public class QpidOrders {
    public static void main(String[] arguments) throws JMSException {
        String port = System.getenv().getOrDefault("AMQP_PORT", "5672");
        ConnectionFactory factory = new JmsConnectionFactory("guest", "guest", "amqp://localhost:" + port);

        try (JMSContext context = factory.createContext(JMSContext.SESSION_TRANSACTED)) {
            context.setClientID("review");
            Topic orders = context.createTopic("orders.new");
            try (JMSConsumer large = context.createDurableConsumer(orders, "large", "total > 1000", false)) {
                context.createProducer().setProperty("total", 20).send(orders, "small");
                context.createProducer().setProperty("total", 5000).send(orders, "large");
                context.commit();

                System.out.println(large.receiveBody(String.class, 10_000));
                context.commit();
            }
            context.unsubscribe("large");
        }
    }
}
