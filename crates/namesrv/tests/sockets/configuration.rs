use std::fs;

use sprocket_protocol::Status;
use sprocket_protocol::requests::*;

use sprocket_settings::{Review, Settings};

use super::*;

fn put<'a>(key: &'a str, value: &'a str) -> PutValue<'a> {
    PutValue { namespace: "n", key, value }
}

async fn get(client: &Client, key: &str) -> Result<String, Status> {
    client.call(GetValue { namespace: "n", key }).await.map(|found| found.value).map_err(|refusal| refusal.status)
}

#[tokio::test]
async fn nothing_is_written_until_a_value_is_put_and_then_before_the_answer() {
    let (_server, client, directory) = start();
    client.register("x y").await;
    client.call(DeleteValue { namespace: "n", key: "k" }).await.unwrap();
    assert_eq!(client.call(ListValues { namespace: "n" }).await.unwrap_err().status, Status::QUERY_NOT_FOUND);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);

    client.call(put("k", "v")).await.unwrap();
    let saved = fs::read_to_string(settings_in(directory.path()).kv_config_path).unwrap();
    assert_eq!(saved, r#"{"configTable":{"n":{"k":"v"}}}"#);
}

#[tokio::test]
async fn values_survive_a_restart_on_the_same_port() {
    let (server, client, directory) = start();
    let awkward = "\"\\\n\u{4e2d}";
    let puts = tokio::join!(client.call(put("kept", awkward)), client.call(put("deleted", "v")));
    assert_eq!(puts, (Ok(()), Ok(())));
    client.call(DeleteValue { namespace: "n", key: "deleted" }).await.unwrap();
    let settings = NamesrvSettings { listen_port: server.address().port(), ..settings_in(directory.path()) };
    server.stop().await;

    let server = NameServer::start(settings, None).unwrap();
    let client = Client::of(&server);
    assert_eq!(get(&client, "kept").await.as_deref(), Ok(awkward));
    assert_eq!(get(&client, "deleted").await, Err(Status::QUERY_NOT_FOUND));
    assert_eq!(client.call(ListValues { namespace: "n" }).await.unwrap().table.len(), 1);
}

#[tokio::test]
async fn a_damaged_file_stops_start_up_and_is_left_alone() {
    let directory = TempDir::new().unwrap();
    let settings = settings_in(directory.path());
    fs::create_dir(directory.path().join("namesrv")).unwrap();
    for damaged in ["", "\0\0\0\0", r#"{"configTable":{"n":{"k":"v"#, r#"{"offsetTable":{}}"#] {
        fs::write(&settings.kv_config_path, damaged).unwrap();
        let error = NameServer::start(settings.clone(), None).err().expect(damaged).to_string();
        assert!(error.contains("kvConfig.json is damaged"), "{error}");
        assert_eq!(fs::read_to_string(&settings.kv_config_path).unwrap(), damaged);
    }
}

#[tokio::test]
async fn a_value_that_cannot_be_saved_is_refused_and_not_served() {
    let (_server, client, directory) = start();
    fs::write(directory.path().join("namesrv"), "a file where the directory should be").unwrap();
    let refusal = client.call(put("k", "v")).await.unwrap_err();
    assert!(refusal.remark.contains("cannot be saved"), "{refusal}");
    assert_eq!(get(&client, "k").await, Err(Status::QUERY_NOT_FOUND));
}

#[tokio::test]
async fn a_full_table_refuses_values_until_some_are_deleted() {
    let (_server, client, _directory) = start();
    assert_eq!(client.call(put("k", &"v".repeat(1 << 20))).await.unwrap_err().status, Status::INVALID_PARAMETER);
    let value = "v".repeat(1_000_000);
    for n in 0..8 {
        client.call(put(&n.to_string(), &value)).await.unwrap();
    }
    assert!(client.call(put("8", &value)).await.unwrap_err().remark.contains("8 MiB"));
    client.call(DeleteValue { namespace: "n", key: "0" }).await.unwrap();
    client.call(put("8", &value)).await.unwrap();
}

#[tokio::test]
async fn turning_ordered_routes_on_takes_effect_and_is_saved() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("namesrv.conf");
    fs::write(&file, "# Kept.\n").unwrap();
    let Review { settings, sources, .. } = settings_in(directory.path()).review(Some(&file), &[]);
    let server = NameServer::start(settings, Some(sources)).unwrap();
    let client = Client::of(&server);
    client.call(PutValue { namespace: "ORDER_TOPIC_CONFIG", key: "x", value: "a:4" }).await.unwrap();
    let registered = client.call(master(&body("x y"))).await.unwrap();
    assert_eq!(registered.ordered_topics.unwrap().table["x"], "a:4");
    assert_eq!(client.call(route_of("x")).await.unwrap().order_topic_conf, None);

    client.call(UpdateNamesrvSettings { properties: b"orderMessageEnable=true" }).await.unwrap();
    assert_eq!(client.call(route_of("x")).await.unwrap().order_topic_conf.as_deref(), Some("a:4"));
    assert_eq!(fs::read_to_string(&file).unwrap(), "# Kept.\norderMessageEnable=true\n");
    let shown = String::from_utf8(client.call(GetNamesrvSettings {}).await.unwrap()).unwrap();
    assert!(shown.contains("orderMessageEnable=true\n"), "{shown}");
}

#[tokio::test]
async fn a_request_cannot_move_the_key_value_file() {
    let (_server, client, _directory) = start();
    let refusal = client.call(UpdateNamesrvSettings { properties: b"kvConfigPath=elsewhere" }).await.unwrap_err();
    assert_eq!(refusal.status, Status::NO_PERMISSION);
}
