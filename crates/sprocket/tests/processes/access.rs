use std::fs::{self, File};

use sprocket_protocol::Status;
use sprocket_protocol::requests::{GetRuntimeInfo, ListTopics};

use crate::running::{Running, ask, serve, wait_until};

const SECRET: &str = "hush-0123456789abcdef";

#[tokio::test]
async fn apaches_files_close_the_clients_doors_and_the_log_names_the_others_but_no_secret() {
    for (settings, open_doors) in [("aclEnable=true".into(), 2), (format!("aclEnable=true\nclusterSecret={SECRET}"), 0)]
    {
        let home = tempfile::tempdir().unwrap();
        let (accounts, log) = (home.path().join("conf/plain_acl.yml"), home.path().join("log"));
        fs::create_dir(home.path().join("conf")).unwrap();
        fs::write(&accounts, format!("accounts:\n- accessKey: someone\n  secretKey: {SECRET}\n  colour: red")).unwrap();
        let mut command = serve(home.path(), &settings);
        let server = Running::start(command.env("ROCKETMQ_HOME", home.path()).stderr(File::create(&log).unwrap()));

        fs::write(&accounts, format!("accounts:\n- accessKey: someone\n  secretKey: [{SECRET}")).unwrap();
        let logged = || fs::read_to_string(&log).unwrap();
        wait_until("the broken file to be noticed", async || logged().contains("stay in force")).await;
        let replies = [
            ask(&server.connect("broker"), GetRuntimeInfo {}).await,
            ask(&server.connect("name server"), ListTopics {}).await,
        ];
        assert_eq!(replies.map(|reply| reply.unwrap().header.status()), [Status::NO_PERMISSION; 2]);
        assert!(server.terminate().success());

        let log = logged();
        assert_eq!(log.matches(" is open: ").count(), open_doors, "{log}");
        assert!(log.contains("colour") && !log.contains(SECRET), "{log}");
    }
}
