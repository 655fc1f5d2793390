package interop;

import static interop.SpringApplications.start;
import static interop.SpringApplications.template;

/** Whom the starter's properties get in. These need a server with accounts. */
final class SpringCredentials {
    private SpringCredentials() {}

    @Scenario
    static void wrongSecretIsRefused(Fixture f) throws Exception {
        isRefused(f, Account.APPLICATION.withWrongKey());
    }

    @Scenario
    static void deniedTopicIsRefused(Fixture f) throws Exception {
        isRefused(f, Account.LIMITED);
    }

    private static void isRefused(Fixture f, Account account) throws Exception {
        new GrpcClients(f, "NORMAL", 1);
        f.account = account;
        Refusal.of("a send", () -> template(start(f)).syncSendNormalMessage(f.topic, "hello"))
            .hasCode(Refusal.UNAUTHORIZED);
        Refusal.of("a listener", () -> start(f, Listeners.Everything.class)).hasCode(Refusal.UNAUTHORIZED);
    }
}
