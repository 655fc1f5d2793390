//! The network between the machines, and TCP on top of it.
//!
//! A link may be cut in either direction. As in TCP, what is sent meanwhile arrives when the link is mended.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_replication::{Net, Wire};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};

use crate::chance;
use crate::executor::{Ending, Process};

/// A machine's number.
pub(crate) type Node = usize;

/// How much may be on its way before a writer waits.
const WINDOW: usize = 16 << 10;

pub(crate) fn address(node: Node) -> String {
    format!("{node}:1")
}

pub(crate) fn node_at(address: &str) -> Node {
    address.split_once(':').unwrap().0.parse().unwrap()
}

pub(crate) struct Links {
    worst_latency: u64,
    carries_repairs: bool,
    cut_until: Mutex<BTreeMap<(Node, Node), Instant>>,
    ports: Mutex<BTreeMap<Node, (Process, mpsc::UnboundedSender<Socket>)>>,
}

impl Links {
    pub(crate) fn new(worst_latency: u64, carries_repairs: bool) -> Arc<Self> {
        Arc::new(Self { worst_latency, carries_repairs, cut_until: Mutex::default(), ports: Mutex::default() })
    }

    pub(crate) fn cut(&self, from: Node, to: Node, span: Duration) {
        let (mut cut_until, until) = (self.cut_until.lock(), Instant::now() + span);
        cut_until.entry((from, to)).and_modify(|earlier| *earlier = until.max(*earlier)).or_insert(until);
    }

    pub(crate) fn mend_all(&self) {
        self.cut_until.lock().clear();
    }

    /// Takes as long as a packet does.
    pub(crate) async fn travel(&self, from: Node, to: Node) {
        chance::delay(self.worst_latency).await;
        while self.cut_until.lock().get(&(from, to)).is_some_and(|until| Instant::now() < *until) {
            sleep(chance::millis(50..400)).await;
        }
    }

    /// Binds the machine's replication port.
    pub(crate) fn listen(self: &Arc<Self>, node: Node, process: &Process) -> Port {
        let (sender, backlog) = mpsc::unbounded_channel();
        self.ports.lock().insert(node, (process.clone(), sender));
        Port { links: self.clone(), node, process: process.clone(), backlog: backlog.into() }
    }
}

pub(crate) struct Port {
    links: Arc<Links>,
    node: Node,
    process: Process,
    backlog: tokio::sync::Mutex<mpsc::UnboundedReceiver<Socket>>,
}

impl Net for Port {
    type Wire = Socket;

    async fn connect(&self, address: &str) -> io::Result<Socket> {
        let (links, from, to) = (&self.links, self.node, node_at(address));
        links.travel(from, to).await;
        links.travel(to, from).await;
        let (process, backlog) = links.ports.lock().get(&to).cloned().ok_or(ErrorKind::ConnectionRefused)?;
        match process.ending() {
            Some(Ending::PowerCut) => return std::future::pending().await,
            Some(Ending::Kill) => return Err(ErrorKind::ConnectionRefused.into()),
            None => {}
        }
        let (there, back) = (Pipe::lay(links, from, to, &self.process), Pipe::lay(links, to, from, &process));
        let carries_repairs = links.carries_repairs;
        let _ = backlog.send(Socket { peer: from, carries_repairs, incoming: there.clone(), outgoing: back.clone() });
        Ok(Socket { peer: to, carries_repairs, incoming: back, outgoing: there })
    }

    async fn accept(&self) -> io::Result<(Socket, String)> {
        let socket = self.backlog.lock().await.recv().await.ok_or(ErrorKind::NotConnected)?;
        let from = address(socket.peer);
        Ok((socket, from))
    }
}

/// One direction of a connection.
struct Pipe {
    writer: Process,
    flow: Mutex<Flow>,
    changed: Notify,
}

#[derive(Default)]
struct Flow {
    sent: VecDeque<u8>,
    arrived: Vec<u8>,
    is_closed: bool,
    has_ended: bool,
}

impl Pipe {
    fn lay(links: &Arc<Links>, from: Node, to: Node, writer: &Process) -> Arc<Self> {
        let pipe = Arc::new(Self { writer: writer.clone(), flow: Mutex::default(), changed: Notify::new() });
        crate::executor::spawn(pipe.clone().carry(links.clone(), from, to));
        pipe
    }

    /// Bytes arrive in order, in pieces of any size. What a machine has not got out when it loses power is lost.
    async fn carry(self: Arc<Self>, links: Arc<Links>, from: Node, to: Node) {
        loop {
            self.until(|flow| flow.is_closed || !flow.sent.is_empty()).await;
            let length = self.flow.lock().sent.len();
            links.travel(from, to).await;
            if self.writer.ending() == Some(Ending::PowerCut) {
                return;
            }
            let length = if chance::percent(10) { chance::below(length as u64 + 1) as usize } else { length };
            let flow = &mut *self.flow.lock();
            flow.arrived.extend(flow.sent.drain(..length));
            flow.has_ended = flow.is_closed && flow.sent.is_empty();
            self.changed.notify_waiters();
            if flow.has_ended {
                return;
            }
        }
    }

    async fn until(&self, holds: impl Fn(&Flow) -> bool) {
        while !holds(&self.flow.lock()) {
            self.changed.notified().await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Flow) -> T) -> T {
        self.changed.notify_waiters();
        change(&mut self.flow.lock())
    }
}

pub(crate) struct Socket {
    peer: Node,
    carries_repairs: bool,
    incoming: Arc<Pipe>,
    outgoing: Arc<Pipe>,
}

impl Wire for Socket {
    async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.incoming.until(|flow| flow.has_ended || !flow.arrived.is_empty()).await;
        Ok(self.incoming.change(|flow| {
            let length = flow.arrived.len().min(buffer.capacity() - buffer.len());
            buffer.extend(flow.arrived.drain(..length));
            length
        }))
    }

    async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if !self.carries_repairs && String::from_utf8_lossy(bytes).contains("\"repair\":") {
            return Err(ErrorKind::BrokenPipe.into());
        }
        tokio::select! {
            biased;
            () = self.incoming.until(|flow| flow.has_ended) => return Err(ErrorKind::BrokenPipe.into()),
            () = self.outgoing.until(|flow| flow.sent.len() + flow.arrived.len() < WINDOW) => {}
        }
        if !self.outgoing.writer.is_struck() {
            self.outgoing.change(|flow| flow.sent.extend(bytes));
        }
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.outgoing.change(|flow| flow.is_closed = true);
    }
}
