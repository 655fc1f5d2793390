package interop;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.io.UncheckedIOException;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs Apache's mqadmin through its own main method, inside this JVM, and captures what it prints. */
final class Mqadmin {
    static final String CLUSTER = "DefaultCluster";
    static final Path HOME = Path.of(System.getProperty("user.home"));
    /** Stands for any one cell of a row. */
    static final String ANY = "*";

    private static final ThreadLocal<OutputStream> SINK = new ThreadLocal<>();

    static {
        try {
            // 4.9 does not start without this file.
            Files.writeString(Files.createDirectories(HOME.resolve("conf")).resolve("logback_tools.xml"),
                "<configuration/>");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        PrintStream log = System.err;
        PrintStream byThread = new PrintStream(new OutputStream() {
            @Override
            public void write(int value) throws IOException {
                (SINK.get() == null ? log : SINK.get()).write(value);
            }
        }, true, StandardCharsets.UTF_8);
        System.setOut(byThread);
        System.setErr(byThread);
    }

    /** What one run printed, errors included. */
    record Output(String command, String text) {
        Output has(String... parts) {
            Arrays.stream(parts).forEach(part -> expect(text.contains(part), "contains " + part));
            return this;
        }

        Output lacks(String part) {
            return expect(!text.contains(part), "lacks " + part);
        }

        /** Checks that some line has these cells next to each other. */
        Output row(Object... cells) {
            rowWith(cells);
            return this;
        }

        /** The rest of the line after these cells. */
        List<String> after(Object... cells) {
            List<String> row = rowWith(cells);
            return row.subList(find(row, cells) + cells.length, row.size());
        }

        private List<String> rowWith(Object... cells) {
            var rows = text.lines().map(line -> List.of(line.trim().split("\\s+")));
            var found = rows.filter(row -> find(row, cells) >= 0).findFirst();
            expect(found.isPresent(), "has the row " + Arrays.toString(cells));
            return found.orElseThrow();
        }

        private static int find(List<String> row, Object[] cells) {
            return IntStream.rangeClosed(0, row.size() - cells.length)
                .filter(start -> IntStream.range(0, cells.length).allMatch(n -> fits(row.get(start + n), cells[n])))
                .findFirst()
                .orElse(-1);
        }

        /** Tables cut long names off at one of these widths. */
        private static boolean fits(String printed, Object cell) {
            boolean isCut = printed.length() == 32 || printed.length() == 64;
            return cell.equals(ANY) || (isCut ? cell.toString().startsWith(printed) : cell.toString().equals(printed));
        }

        private Output expect(boolean holds, String promise) {
            String shown = text.replaceAll(" {3,}", "  ");
            Check.that(holds, "the output of `" + command + "` " + promise + ":\n"
                + shown.substring(0, Math.min(shown.length(), 2500)));
            return this;
        }
    }

    private Mqadmin() {}

    /** Runs a command line whose arguments have no spaces. mqadmin tells of a failure only by a stack trace. */
    static Output run(Fixture f, String format, Object... values) throws Exception {
        return attempt(f, format, values).lacks("\tat ");
    }

    /** As {@link #run}, for a command that may fail. */
    static Output attempt(Fixture f, String format, Object... values) throws Exception {
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        String command = format.formatted(values);
        execute(f.admin().getNamesrvAddr(), f.operator, command, printed);
        return new Output(command, printed.toString(StandardCharsets.UTF_8));
    }

    /** Runs a command that goes on for ever, until it has printed this many lines. */
    static Output firstLines(Fixture f, int lines, String command) throws Exception {
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        String namesrv = f.admin().getNamesrvAddr();
        FutureTask<Void> task = new FutureTask<>(() -> {
            execute(namesrv, f.operator, command, printed);
            return null;
        });
        new Thread(task).start();
        try {
            return Check.eventually(() -> {
                Output output = new Output(command, printed.toString(StandardCharsets.UTF_8));
                return output.expect(output.text.chars().filter(c -> c == '\n').count() >= lines, "goes on");
            });
        } finally {
            task.cancel(true);
        }
    }

    /** Runs take turns, as mqadmin keeps its state in statics and names its client after the millisecond. */
    private static synchronized void execute(String namesrv, Account account, String command, OutputStream sink)
        throws Exception {
        Files.writeString(HOME.resolve("conf/tools.yml"), account.toolsFile());
        List<String> arguments = new ArrayList<>(List.of(command.split(" ")));
        arguments.addAll(List.of("-n", namesrv));
        // Some subcommands can run only once. With the list empty, main makes them all anew.
        for (Field field : MQAdminStartup.class.getDeclaredFields()) {
            if (field.getType() == List.class) {
                field.setAccessible(true);
                ((List<?>) field.get(null)).clear();
            }
        }
        SINK.set(sink);
        try {
            MQAdminStartup.main(arguments.toArray(String[]::new));
        } finally {
            SINK.remove();
        }
    }
}
