package interop;

import java.util.List;

/** As {@link Main}, for the scenarios on the gRPC client. The property {@code interop.endpoint} names their server. */
public final class GrpcMain {
    private GrpcMain() {}

    public static void main(String[] args) throws InterruptedException {
        Main.run(List.of(PushConsuming.class, SimpleConsuming.class), args);
    }
}
