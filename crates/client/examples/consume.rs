//! Handles what `produce` sends, until Ctrl-C: `cargo run -p sprocket-client --example consume [NAME_SERVERS]`.

use std::str::Utf8Error;

use sprocket_client::{Consumer, Error, Received, Selector, StartFrom};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let name_servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9876".to_owned());
    let consumer = Consumer::builder(name_servers, "billing")
        .select("orders", Selector::tags(["placed", "paid", "reminder"]))
        .start_from(StartFrom::First)
        .ordered()
        .max_retries(3)
        .start()
        .await?;
    consumer.handle(8, bill, tokio::signal::ctrl_c()).await
}

/// An error has the message retried, and in the end makes it a dead letter.
async fn bill(event: Received) -> Result<(), Utf8Error> {
    println!("{}: {:?}", event.queue(), str::from_utf8(event.body())?);
    Ok(())
}
