package interop;

import com.alibaba.fastjson2.JSON;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** The line to the Python side, which owns the servers. */
final class Harness {
    private static final PrintStream OUT = System.out;
    private static final BufferedReader IN =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    enum Broker { STOP, KILL, START, BACK_UP, RESTORE }

    private Harness() {}

    /** Sends whatever libraries print to the log instead. */
    static void claimStandardOutput() {
        System.setOut(System.err);
    }

    static void print(Map<String, Object> line) {
        OUT.println(JSON.toJSONString(line));
        OUT.flush();
    }

    /** Returns when the broker has exited, or is ready. Only for {@link Scenario.Setup#EXCLUSIVE} scenarios. */
    static void order(Broker action) throws IOException {
        print(Map.of("broker", action));
        Check.equal("the harness's answer", "done", IN.readLine());
    }
}
