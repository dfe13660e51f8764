import java.lang.ProcessBuilder.Redirect;

public class StartBroker {
    public static void main(String[] args) throws Exception {
        Process broker = new ProcessBuilder("leveret", "--test").redirectError(Redirect.INHERIT).start();
        String line = broker.inputReader().readLine();
        String amqpUrl = line.replaceAll(".*\"amqp_url\":\"([^\"]+)\".*", "$1");

        System.out.println(amqpUrl); // Run the tests here.

        broker.getOutputStream().close(); // The broker exits when its stdin closes.
        broker.waitFor();
    }
}
