//! Announces only the payments that were saved: `cargo run -p sprocket-client --example transaction [NAME_SERVERS]`.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use sprocket_client::{Decision, Error, Message, Producer, Received};

/// Stands for a database, which saves a payment and its message's id in one transaction.
static OUTCOMES: LazyLock<Mutex<HashMap<String, Decision>>> = LazyLock::new(Mutex::default);

/// A broker asks this if the producer dies between saving and deciding.
async fn look_up(half: Received) -> Decision {
    OUTCOMES.lock().unwrap().get(half.id()).copied().unwrap_or(Decision::Unknown)
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let name_servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9876".to_owned());
    let producer = Producer::builder(name_servers).group("cashiers").check_back(["payments"], look_up).build()?;

    for amount in [40, -5] {
        let transaction = producer.prepare(&Message::new("payments", format!("{amount} paid"))).await?;
        let decision = if amount > 0 { Decision::Commit } else { Decision::Rollback };
        OUTCOMES.lock().unwrap().insert(transaction.id().to_owned(), decision);
        match decision {
            Decision::Commit => transaction.commit().await?,
            _ => transaction.rollback().await?,
        }
        println!("{amount}: {decision:?}");
    }
    Ok(())
}
