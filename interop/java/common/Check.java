package interop;

import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

/** Assertions, some of which wait. */
final class Check {
    /** How long anything may take. Only a failing scenario waits this long. */
    static final long PATIENCE_MILLIS = 60_000;

    interface Action {
        void run() throws Exception;
    }

    private Check() {}

    static void that(boolean condition, String promise) {
        if (!condition) {
            throw new AssertionError("expected that " + promise);
        }
    }

    static <T> void equal(String what, T expected, T actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError(what + ": expected " + brief(expected) + ", got " + brief(actual));
        }
    }

    static void atLeast(String what, long least, long actual) {
        that(actual >= least, what + " is at least " + least + ", not " + actual);
    }

    static <E extends Exception> E refused(String what, Class<E> type, Action action) throws Exception {
        try {
            action.run();
        } catch (Exception e) {
            if (type.isInstance(e)) {
                return type.cast(e);
            }
            throw e;
        }
        throw new AssertionError(what + " was not refused");
    }

    /** Repeats an attempt until it neither throws nor fails an assertion, and returns its result. */
    static <T> T eventually(Callable<T> attempt) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(PATIENCE_MILLIS);
        while (true) {
            try {
                return attempt.call();
            } catch (Exception | AssertionError e) {
                if (System.nanoTime() > deadline) {
                    throw e;
                }
                Thread.sleep(100);
            }
        }
    }

    static void soon(Action assertions) throws Exception {
        eventually(() -> {
            assertions.run();
            return null;
        });
    }

    static <T> void becomes(String what, T expected, Callable<T> actual) throws Exception {
        soon(() -> equal(what, expected, actual.call()));
    }

    private static String brief(Object value) {
        String text = String.valueOf(value);
        return text.length() > 400 ? text.substring(0, 400) + "..." : text;
    }
}
