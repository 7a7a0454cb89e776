import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Executors;
import java.util.function.Function;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.LagInfo;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.ThreadMetadata;
import org.apache.kafka.streams.errors.StreamsException;
import org.apache.kafka.streams.state.QueryableStoreTypes;

/** The small job with one standby, and look-ups over HTTP. Its arguments are a port and a state directory. */
public final class StreamsStandby {
    private static final String DOCUMENTS = "/v1/documents/";

    public static void main(String[] arguments) throws IOException {
        Properties settings = StreamsSmall.settings(arguments[1]);
        settings.put(StreamsConfig.NUM_STANDBY_REPLICAS_CONFIG, 1);
        int sessionSeconds = Integer.parseInt(System.getenv("FISCALSTREAM_SESSION_TIMEOUT"));
        settings.put(ConsumerConfig.SESSION_TIMEOUT_MS_CONFIG, sessionSeconds * 1000);
        KafkaStreams streams = new KafkaStreams(StreamsSmall.topology(), settings);

        // By default it stays in the group when it closes, and its tasks wait for the session timeout.
        CloseOptions leave = CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leave)));
        streams.start();

        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        server.createContext(DOCUMENTS, exchange -> answer(exchange, key -> lookUp(streams, key)));
        server.createContext("/tasks", exchange -> answer(exchange, ignored -> tasks(streams)));
        server.setExecutor(Executors.newCachedThreadPool());
        server.start();
    }

    /** An interactive query of this instance's active tasks. Null if none of them has the key. */
    private static Object lookUp(KafkaStreams streams, String key) {
        return streams.store(StoreQueryParameters.fromNameAndType(StreamsSmall.STORE, QueryableStoreTypes.keyValueStore()))
                .get(key);
    }

    /** Null unless the instance is running. */
    private static Object tasks(KafkaStreams streams) {
        if (streams.state() != KafkaStreams.State.RUNNING) {
            return null;
        }
        ThreadMetadata thread = streams.metadataForLocalThreads().iterator().next();
        List<Long> lags = streams.allLocalStorePartitionLags().values().stream()
                .flatMap(store -> store.values().stream())
                .map(LagInfo::offsetLag)
                .toList();
        return "{\"actives\": %d, \"standbys\": %d, \"lags\": %s}"
                .formatted(thread.activeTasks().size(), thread.standbyTasks().size(), lags);
    }

    /** Answers with the JSON that `query` gives for the rest of the path, or else with 503. */
    private static void answer(HttpExchange exchange, Function<String, Object> query) throws IOException {
        Object found;
        try {
            found = query.apply(exchange.getRequestURI().getPath().substring(exchange.getHttpContext().getPath().length()));
        } catch (StreamsException | IllegalStateException rebalancingOrClosing) {
            found = null;
        }
        byte[] body = String.valueOf(found).getBytes(StandardCharsets.UTF_8);
        exchange.getResponseHeaders().set("Content-Type", "application/json");
        exchange.sendResponseHeaders(found == null ? 503 : 200, body.length);
        try (exchange) {
            exchange.getResponseBody().write(body);
        }
    }
}
