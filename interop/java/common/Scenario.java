package interop;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/** Marks a static method that takes a {@link Fixture}. Its name is the promise it checks. */
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
@interface Scenario {
    Setup setup() default Setup.SHARED;

    /** System properties, as {@code key=value}. The scenario gets a JVM that has them. */
    String[] properties() default {};

    /** The Apache peers that cannot pass. */
    Except[] except() default {};

    enum Setup {
        /** One broker for many scenarios at a time. */
        SHARED,
        /** A broker that nothing else uses meanwhile, so the scenario may stop it. */
        EXCLUSIVE,
        /** A broker for the scenarios of one generation's admin tools, which look at and change all of it. */
        ADMIN,
        /** A broker with access control. The security suite lists and plays these. */
        SECURED,
        /** A broker on ::1. */
        IPV6,
        /** {@code sprocket serve}, with no settings. */
        SERVE
    }

    @interface Except {
        /** Apache's generation. There is no way to excuse Sprocket. */
        int apache();

        int[] clients() default {4, 5};

        String because();
    }
}
