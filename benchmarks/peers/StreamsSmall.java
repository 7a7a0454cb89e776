import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** The small job in Kafka Streams: a processor with a persistent store, and JSON by Jackson. */
public final class StreamsSmall {
    private static final ObjectMapper MAPPER = new ObjectMapper();
    private static final String PREFIX = System.getenv("FISCALSTREAM_TOPIC_PREFIX");
    static final String STORE = "documents";

    static final class KeepLatest implements FixedKeyProcessor<String, JsonNode, JsonNode> {
        private FixedKeyProcessorContext<String, JsonNode> context;
        private KeyValueStore<String, JsonNode> documents;

        @Override
        public void init(FixedKeyProcessorContext<String, JsonNode> context) {
            this.context = context;
            documents = context.getStateStore(STORE);
        }

        @Override
        public void process(FixedKeyRecord<String, JsonNode> record) {
            byte[] header = record.headers().lastHeader("fiscalstream-event-id").value();
            String eventId = new String(header, StandardCharsets.UTF_8);
            JsonNode stored = documents.get(record.key());
            ObjectNode document = stored == null ? MAPPER.createObjectNode() : (ObjectNode) stored;
            ArrayNode seen = document.withArrayProperty("seen");
            for (JsonNode id : seen) {
                if (id.asText().equals(eventId)) {
                    return;
                }
            }
            seen.add(eventId);
            document.set("latest", record.value());
            documents.put(record.key(), document);
            ObjectNode change = MAPPER.createObjectNode().put("event_id", eventId).put("version", seen.size());
            change.set("latest", record.value());
            context.forward(record.withValue((JsonNode) change));
        }
    }

    private static byte[] write(String topic, JsonNode value) {
        try {
            return MAPPER.writeValueAsBytes(value);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static JsonNode read(String topic, byte[] bytes) {
        try {
            return bytes == null ? null : MAPPER.readTree(bytes);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static Properties settings(String stateDirectory) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, PREFIX);
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, System.getenv("FISCALSTREAM_KAFKA_BOOTSTRAP"));
        settings.put(StreamsConfig.STATE_DIR_CONFIG, stateDirectory);
        return settings;
    }

    static Topology topology() {
        Serde<JsonNode> json = Serdes.serdeFrom(StreamsSmall::write, StreamsSmall::read);
        StreamsBuilder builder = new StreamsBuilder();
        builder.addStateStore(Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE), Serdes.String(), json));
        builder.stream(PREFIX + ".deliveries", Consumed.with(Serdes.String(), json))
                .processValues(KeepLatest::new, STORE)
                .to(PREFIX + ".status", Produced.with(Serdes.String(), json));
        return builder.build();
    }

    public static void main(String[] arguments) {
        Properties settings = settings(PREFIX);
        // A run ends at a commit. With the default of 30 s it would be charged for a long idle wait.
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 5000);
        new KafkaStreams(topology(), settings).start();
    }
}
