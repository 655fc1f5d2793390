//! A service and its caller: `cargo run -p sprocket-client --example request_reply [NAME_SERVERS]`.

use std::time::Duration;

use futures_util::TryStreamExt;
use sprocket_client::{Consumer, Error, Message, Producer};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let name_servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9876".to_owned());
    let producer = Producer::builder(&name_servers).build()?;
    let mut requests = Consumer::builder(&name_servers, "shouters").subscribe("whispers").start().await?;

    let serve = (&mut requests).try_for_each(async |request| {
        producer.reply(&request, request.body().to_ascii_uppercase()).await?;
        request.acknowledge();
        Ok(())
    });
    let question = Message::new("whispers", "hello");
    tokio::select! {
        failure = serve => failure?,
        reply = producer.request(&question, Duration::from_secs(30)) => {
            println!("{:?}", String::from_utf8_lossy(reply?.body()));
        }
    }
    requests.stop().await
}
