package interop;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a gRPC client throws. It wraps the reason in other exceptions, and gives the status code only as text. */
record Refusal(String what, String reason) {
    static final int ILLEGAL_MESSAGE_GROUP = 40006;
    static final int ILLEGAL_PROPERTY_KEY = 40007;
    static final int ILLEGAL_FILTER = 40010;
    static final int ILLEGAL_INVISIBLE_TIME = 40011;
    static final int ILLEGAL_DELIVERY_TIME = 40012;
    static final int INVALID_RECEIPT = 40013;
    static final int UNAUTHORIZED = 40100;
    static final int TOPIC_NOT_FOUND = 40402;
    static final int PROPERTIES_TOO_LARGE = 43101;

    private static final Pattern CODE = Pattern.compile("response-code=(\\d+)");

    static Refusal of(String what, Check.Action action) throws Exception {
        Throwable cause = Check.refused(what, Exception.class, action);
        while (cause.getCause() != null) {
            cause = cause.getCause();
        }
        return new Refusal(what, cause.toString());
    }

    void hasCode(int code) {
        Matcher found = CODE.matcher(reason);
        Check.that(found.find() && Integer.parseInt(found.group(1)) == code, what + " gets " + code + ": " + reason);
    }

    void matches(String pattern) {
        Check.that(Pattern.compile(pattern).matcher(reason).find(), what + " is told " + pattern + ": " + reason);
    }
}
