//! Requests that change a broker's `plain_acl.yml`, or ask for its version.

use crate::content::{content, requests};

requests! {
    /// Creates an account, or changes it. What is left out stays as it is, except that `admin` is then false.
    UPDATE_AND_CREATE_ACL_CONFIG = 50 => PutAccount<'a> {
        access_key: &'a str = "accessKey",
        secret_key: Option<&'a str> = "secretKey",
        admin: bool = "admin" => false,
        trusted_addresses: EmptyAllowed<'a> = "whiteRemoteAddress",
        default_topic_rights: Option<&'a str> = "defaultTopicPerm",
        default_group_rights: Option<&'a str> = "defaultGroupPerm",
        /// Such as `a=PUB,b=PUB|SUB`.
        topic_rights: EmptyAllowed<'a> = "topicPerms",
        group_rights: EmptyAllowed<'a> = "groupPerms",
    } -> (), needs Admin;

    DELETE_ACL_CONFIG = 51 => DeleteAccount<'a> { access_key: &'a str = "accessKey", } -> (), needs Admin;

    GET_BROKER_CLUSTER_ACL_INFO = 52 => GetAccountsVersion {} -> AccountsVersion, needs Admin;

    UPDATE_GLOBAL_WHITE_ADDRS_CONFIG = 53 => PutTrustedAddresses<'a> {
        /// Separated by commas.
        addresses: &'a str = "globalWhiteAddrs",
        /// One of the files that the broker reads accounts from.
        file: Option<&'a str> = "aclFileFullPath",
    } -> (), needs Admin;
}

content! {
    struct AccountsVersion {
        /// The main file's [`DataVersion`](crate::bodies::DataVersion), in JSON.
        version: String = "version",
        /// Each file's, by its path.
        versions: String = "allAclFileVersion",
        broker_name: String = "brokerName",
        broker_address: String = "brokerAddr",
        cluster: String = "clusterName",
    }
}

/// An optional field in which empty text is a value too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EmptyAllowed<'a>(pub Option<&'a str>);

impl<'a> crate::content::Field<'a> for EmptyAllowed<'a> {
    const ABSENT: Option<Self> = Some(Self(None));

    fn parse(text: &'a str) -> Option<Self> {
        Some(Self(Some(text)))
    }

    fn write(&self, name: &str, out: &mut crate::frame::FieldWriter<'_>) {
        self.0.write(name, out);
    }
}
