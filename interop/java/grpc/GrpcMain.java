package interop;

import java.util.ArrayList;
import java.util.List;

/**
 * As {@link Main}, for the scenarios on the gRPC client. The property {@code interop.endpoint} names their server, and
 * {@code interop.classes} the classes that hold them.
 */
public final class GrpcMain {
    private GrpcMain() {}

    public static void main(String[] args) throws InterruptedException, ClassNotFoundException {
        List<Class<?>> classes = new ArrayList<>();
        for (String name : System.getProperty("interop.classes").split(",")) {
            classes.add(Class.forName("interop." + name));
        }
        Main.run(classes, args);
    }
}
