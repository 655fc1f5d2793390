package interop;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/**
 * What the harness runs. Each line of output is one JSON object.
 *
 * <p>{@code list SERVER} describes every scenario. {@code play SERVER NAMESRV NAME...} prints each scenario's
 * {@code name} as it ends, with a {@code failure} if it had one.
 */
public final class Main {
    private static final int SCENARIOS_AT_ONCE = 10;

    private static final List<Class<?>> COMMON = List.of(
        Administration.class, Consuming.class, Delays.class, Filters.class, Groups.class, Lookups.class,
        Messaging.class, Restarts.class, Retries.class, Sending.class, Topics.class, Transactions.class,
        Transports.class, Access.class,
        AdminCalls.class, MqadminGroups.class, MqadminMessages.class, MqadminServers.class, MqadminTopics.class,
        Resets.class);

    private Main() {}

    public static void main(String[] args) throws InterruptedException {
        List<Class<?>> classes = new ArrayList<>(COMMON);
        classes.addAll(Generation.OWN_SCENARIOS);
        run(classes, args);
    }

    static void run(List<Class<?>> classes, String[] args) throws InterruptedException {
        Harness.claimStandardOutput();
        Map<String, Method> scenarios = scenarios(classes);
        String server = args[1];
        if (args[0].equals("list")) {
            scenarios.forEach((name, method) -> describe(name, method.getAnnotation(Scenario.class), server));
            return;
        }
        List<String> names = Arrays.asList(args).subList(3, args.length);
        Scenario.Setup setup = scenarios.get(names.get(0)).getAnnotation(Scenario.class).setup();
        ExecutorService pool = Executors.newFixedThreadPool(setup == Scenario.Setup.EXCLUSIVE ? 1 : SCENARIOS_AT_ONCE);
        for (String name : names) {
            pool.execute(() -> play(name, scenarios.get(name), new Fixture(name, server, args[2])));
        }
        pool.shutdown();
        pool.awaitTermination(1, TimeUnit.HOURS);
        // The client leaves threads behind, and hooks that would wait for them.
        Runtime.getRuntime().halt(0);
    }

    private static Map<String, Method> scenarios(List<Class<?>> classes) {
        Map<String, Method> scenarios = new TreeMap<>();
        for (Class<?> holder : classes) {
            for (Method method : holder.getDeclaredMethods()) {
                if (method.isAnnotationPresent(Scenario.class)) {
                    scenarios.put(words(holder.getSimpleName()) + "/" + words(method.getName()), method);
                }
            }
        }
        return scenarios;
    }

    private static String words(String camelCase) {
        return camelCase.replaceAll("(?<=.)(?=[A-Z])", "-").toLowerCase(Locale.ROOT);
    }

    private static void describe(String name, Scenario scenario, String server) {
        Map<String, Object> line = new HashMap<>();
        line.put("name", name);
        line.put("setup", scenario.setup());
        line.put("properties", scenario.properties());
        for (Scenario.Except except : scenario.except()) {
            boolean thisClient = Arrays.stream(except.clients()).anyMatch(client -> client == Generation.NUMBER);
            if (thisClient && server.equals("apache-" + except.apache())) {
                line.put("notApplicable", except.because());
            }
        }
        Harness.print(line);
    }

    private static void play(String name, Method method, Fixture fixture) {
        try {
            method.invoke(null, fixture);
            Harness.print(Map.of("name", name));
        } catch (InvocationTargetException | IllegalAccessException e) {
            Throwable failure = e.getCause() == null ? e : e.getCause();
            failure.printStackTrace();
            Harness.print(Map.of("name", name, "failure", failure + placeOf(failure, method)));
        } finally {
            fixture.close();
        }
    }

    private static String placeOf(Throwable failure, Method scenario) {
        return Arrays.stream(failure.getStackTrace())
            .filter(frame -> frame.getClassName().equals(scenario.getDeclaringClass().getName()))
            .map(frame -> "\nat " + frame.getFileName() + ":" + frame.getLineNumber())
            .findFirst()
            .orElse("");
    }
}
