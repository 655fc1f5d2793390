package interop;

import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/**
 * What the harness runs, as {@code NAMESRV CLASS.METHOD.TOPIC...}. A scenario is a static method that takes a
 * {@link Stage}. As each ends, a line of JSON gives its {@code topic}, and a {@code failure} if it had one.
 */
public final class SpringMain {
    private static final int SCENARIOS_AT_ONCE = 10;

    private SpringMain() {}

    public static void main(String[] args) throws InterruptedException {
        Harness.claimStandardOutput();
        ExecutorService pool = Executors.newFixedThreadPool(SCENARIOS_AT_ONCE);
        for (String scenario : Arrays.asList(args).subList(1, args.length)) {
            String[] parts = scenario.split("\\.");
            pool.execute(() -> play("interop." + parts[0], parts[1], new Stage(args[0], parts[2])));
        }
        pool.shutdown();
        pool.awaitTermination(1, TimeUnit.HOURS);
        // The client leaves threads behind, and hooks that would wait for them.
        Runtime.getRuntime().halt(0);
    }

    private static void play(String holder, String method, Stage stage) {
        try {
            Class.forName(holder).getDeclaredMethod(method, Stage.class).invoke(null, stage);
            Harness.print(Map.of("topic", stage.topic));
        } catch (ReflectiveOperationException e) {
            Throwable failure = e instanceof InvocationTargetException ? e.getCause() : e;
            failure.printStackTrace();
            String place = Arrays.stream(failure.getStackTrace())
                .filter(frame -> frame.getClassName().equals(holder))
                .map(frame -> "\nat " + frame.getFileName() + ":" + frame.getLineNumber())
                .findFirst()
                .orElse("");
            Harness.print(Map.of("topic", stage.topic, "failure", failure + place));
        } finally {
            stage.close();
        }
    }
}
