package interop;

import org.apache.rocketmq.common.compression.CompressionType;

/** The remoting producer's other algorithms. Apache passes them on as they are, and only this client reads them. */
final class Decompressing {
    private Decompressing() {}

    @Scenario
    static void lz4ArrivesPlain(Fixture f) throws Exception {
        Crossing.compressedArrivesPlain(f, CompressionType.LZ4);
    }

    @Scenario
    static void zstandardArrivesPlain(Fixture f) throws Exception {
        Crossing.compressedArrivesPlain(f, CompressionType.ZSTD);
    }
}
