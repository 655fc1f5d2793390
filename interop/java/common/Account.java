package interop;

import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;

/** What a client signs with. The accounts are those of interop/security/plain_acl.yml. */
record Account(String accessKey, String secretKey) {
    /** Whether this JVM's broker has access control on. */
    static final boolean ARE_REQUIRED = Boolean.getBoolean("interop.accounts");

    static final Account NONE = new Account("", "");
    static final Account OPERATOR = named("operator");
    static final Account APPLICATION = named("application");
    static final Account LIMITED = named("limited");

    static Account named(String accessKey) {
        return new Account(accessKey, accessKey + "-secret");
    }

    Account withWrongKey() {
        return new Account(accessKey, "not-the-secret");
    }

    RPCHook hook() {
        return equals(NONE) ? null : new AclClientRPCHook(new SessionCredentials(accessKey, secretKey));
    }

    /** As mqadmin's conf/tools.yml has it. */
    String toolsFile() {
        return "accessKey: \"%s\"\nsecretKey: \"%s\"\n".formatted(accessKey, secretKey);
    }
}
