//! Sends a few messages in different ways: `cargo run -p sprocket-client --example produce [NAME_SERVERS]`.

use sprocket_client::{Error, Message, Producer, Selection};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let name_servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9876".to_owned());
    let producer = Producer::builder(name_servers).selection(Selection::LeastLatency).build()?;

    // One order's events share a queue, so an ordered consumer sees them in this order.
    for event in ["placed", "paid", "shipped"] {
        let message = Message::new("orders", format!("order 7 is {event}")).tag(event).ordering_key("order-7");
        let receipt = producer.send(&message).await?;
        println!("{event}: queue {} of {}, offset {}", receipt.queue, receipt.broker, receipt.offset);
    }

    let batch: Vec<_> =
        (8..11).map(|id| Message::new("orders", format!("order {id} is placed")).tag("placed")).collect();
    println!("a batch of {}", producer.send_batch(&batch).await?.len());

    let reminder = Message::new("orders", "has order 8 been paid?").tag("reminder").key("order-8").delay_level(2);
    println!("a reminder, for later: {}", producer.send(&reminder).await?.id);
    Ok(())
}
