package interop;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.stream.Stream;

/** A program that reads one order a line, and answers each with an object that has a result or a failure. */
interface Orders {
    Object carryOut(String verb, String rest) throws Exception;

    /** The first result is {@code greeting}. Ends the JVM when the input ends. */
    default void obey(Object greeting) throws IOException {
        Harness.print(Map.of("result", greeting));
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = orders.readLine(); line != null; line = orders.readLine()) {
            String[] order = (line + " ").split(" ", 2);
            try {
                Harness.print(Map.of("result", carryOut(order[0], order[1].trim())));
            } catch (Exception | AssertionError failure) {
                failure.printStackTrace();
                Harness.print(Map.of("failure", failure.toString()));
            }
        }
        Runtime.getRuntime().halt(0);
    }

    static List<List<Object>> drain(Queue<List<Object>> notes) {
        return Stream.generate(notes::poll).takeWhile(note -> note != null).toList();
    }
}
