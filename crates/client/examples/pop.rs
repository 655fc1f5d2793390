//! Shares what `produce` sends with other copies of itself, message by message, until Ctrl-C:
//! `cargo run -p sprocket-client --example pop [NAME_SERVERS]`.

use std::pin::pin;
use std::time::Duration;

use sprocket_client::{Error, PopConsumer, StartFrom};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let name_servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9876".to_owned());
    let builder = PopConsumer::builder(name_servers, "shipping").subscribe("orders");
    let mut consumer = builder.start_from(StartFrom::First).start().await?;
    let mut interrupted = pin!(tokio::signal::ctrl_c());
    loop {
        let delivery = tokio::select! {
            _ = &mut interrupted => return consumer.stop().await,
            delivery = consumer.receive() => delivery?,
        };
        match str::from_utf8(delivery.body()) {
            Ok(event) => {
                println!("attempt {}: {event:?}", delivery.attempt());
                delivery.acknowledge().await?;
            }
            Err(_) => {
                let delay = Duration::from_secs(10) * delivery.attempt().min(60);
                delivery.retry_after(delay).await?;
            }
        }
    }
}
