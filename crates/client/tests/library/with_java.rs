//! This client and Apache's, side by side.
//!
//! `SPROCKET_TEST_JAVA` is the command that starts `Partner.java`, a word a line.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use sprocket_client::{Compression, Consumer, ConsumerBuilder};
use sprocket_protocol::checksum;
use tokio::sync::mpsc;

use crate::fixture::{Fixture, consumer, next, number, numbers, producer, prose, soon, text, until};
use crate::servers::PATIENCE;

struct Java {
    process: Child,
    answers: mpsc::UnboundedReceiver<String>,
}

impl Java {
    fn start(f: &Fixture) -> Self {
        let command = std::env::var("SPROCKET_TEST_JAVA").expect("these tests are for `interop/run rust/`");
        let mut words = command.lines();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args([&f.name_servers, &f.topic, &f.group]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut process, (sender, answers)) = (command.spawn().unwrap(), mpsc::unbounded_channel());
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, answers }
    }

    async fn ask(&mut self, order: &str) -> String {
        writeln!(self.process.stdin.as_mut().unwrap(), "{order}").unwrap();
        let answer = soon(self.answers.recv()).await.expect("Java has ended");
        answer.strip_prefix("ok ").unwrap_or_else(|| panic!("{order:.40}: {answer}")).to_owned()
    }

    /// What its consumer has had, once that is `count` messages, in their order.
    async fn received(&mut self, count: usize) -> Vec<String> {
        self.ask(&format!("received {count}")).await.split(' ').map(str::to_owned).collect()
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

async fn share_a_group(f: &Fixture, builder: ConsumerBuilder, manner: &str) -> (Java, Consumer) {
    let mut java = Java::start(f);
    let mut rust = builder.start().await.unwrap();
    java.ask(&format!("consume {manner}")).await;
    until("five queues to be shared out", async || {
        let mut queues: Vec<_> = rust.queues().iter().map(|queue| queue.id().to_string()).collect();
        let ours = queues.len();
        queues.extend(java.ask("queues").await.split_terminator(' ').map(str::to_owned));
        queues.sort();
        (2..=3).contains(&ours) && queues.concat() == "01234"
    })
    .await;

    f.send_numbers(0..50).await;
    let count = rust.queues().len() * 10;
    let mut all = numbers(&mut rust, count).await;
    all.extend(java.received(50 - count).await.iter().map(|body| body.parse::<u32>().unwrap()));
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..50));
    f.until_committed(50).await;
    (java, rust)
}

#[tokio::test]
async fn a_group_is_shared_and_java_goes_on_where_rust_stopped() {
    let f = Fixture::new(5).await;
    let (mut java, rust) = share_a_group(&f, f.consumer(), "concurrently").await;
    let ours = rust.queues().len();
    // Apache's tools can read what a Rust member says of itself. It may hold the retry queue as well.
    assert_eq!(java.ask("inspect").await, format!("{ours} queues, {} committed", ours * 10));

    rust.stop().await.unwrap();
    f.send_numbers(50..60).await;
    let later = java.received(60 - ours * 10).await.split_off(50 - ours * 10);
    assert_eq!(BTreeSet::from_iter(later), (50..60).map(|number| number.to_string()).collect());
}

#[tokio::test]
async fn an_ordered_group_is_shared_and_rust_goes_on_where_java_stopped() {
    let f = Fixture::new(5).await;
    let (mut java, mut rust) = share_a_group(&f, f.consumer().ordered(), "orderly").await;
    java.ask("stop").await;
    f.send_numbers(50..60).await;
    assert_eq!(numbers(&mut rust, 10).await, Vec::from_iter(50..60));
}

#[tokio::test]
async fn each_reads_what_the_other_has_compressed() {
    let (f, body) = (Fixture::new(1).await, prose(1000).repeat(300));
    let mut java = Java::start(&f);
    let methods =
        [(Compression::Zlib, "ZLIB", 0x301), (Compression::Lz4, "LZ4", 0x101), (Compression::Zstd, "ZSTD", 0x201)];
    for (compression, name, flags) in methods {
        let producer = producer(&f.name_servers).compression(compression).build().unwrap();
        let ours = producer.send(&f.message(body.clone())).await.unwrap().offset;
        java.ask(&format!("send {name} {}", text(&body))).await;
        for offset in [ours, ours + 1] {
            let (stored_flags, size) = f.stored_form(offset).await;
            assert!(stored_flags == flags && size < body.len() / 10, "{name}: {stored_flags:#x}, {size} bytes");
        }
    }
    // A batch is compressed message by message, which Java's own producer never does.
    f.producer.send_batch(&[f.message(body.clone()), f.message(body.clone())]).await.unwrap();

    java.ask("consume concurrently").await;
    assert_eq!(java.received(8).await, vec![format!("crc{}", checksum(&body)); 8]);
    let mut rust = consumer(&f.name_servers, &format!("{}_rust", f.group)).subscribe(&f.topic).start().await.unwrap();
    for _ in 0..8 {
        let delivery = next(&mut rust).await;
        assert!(delivery.body() == body, "message {}", delivery.offset());
        delivery.acknowledge();
    }
}

#[tokio::test]
async fn both_give_a_key_the_same_queue_and_answer_each_others_requests() {
    let f = Fixture::new(7).await;
    let mut java = Java::start(&f);
    let mut rust = f.consume().await;
    for key in ["order-7", "customer-4711", "polygenelubricants", "caf\u{e9}\u{1F600}"] {
        let ours = f.producer.send(&f.message("1").ordering_key(key)).await.unwrap().queue;
        assert_eq!(java.ask(&format!("keyed {key}")).await, ours.to_string(), "{key}");
        assert_eq!([number(next(&mut rust).await), number(next(&mut rust).await)], [1, 1]);
    }

    let respond = async {
        let request = next(&mut rust).await;
        f.producer.reply(&request, format!("rust-{}", text(request.body()))).await.unwrap();
        request.acknowledge();
    };
    assert_eq!(tokio::join!(java.ask("request ping"), respond).0, "rust-ping");

    rust.stop().await.unwrap();
    java.ask("consume concurrently").await;
    assert_eq!(f.producer.request(&f.message("ping"), PATIENCE).await.unwrap().body(), b"java-ping");
}
