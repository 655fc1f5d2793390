//! A member on a thread of its own, so that it and its name server never hold each other up.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use sprocket_access::Gate;
use sprocket_protocol::Refusal;
use sprocket_remoting::{BindError, Call, Limits, Listener, Peer, Server, Service, Transport};
use tokio::sync::{oneshot, watch};

use crate::network::Sockets;
use crate::storage::DatabaseFile;
use crate::{Connection, ControllerMember, Environment, MemberConfig};

const LIMITS: Limits = Limits { connections: 20_000, idle_timeout: Duration::from_secs(120) };

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error(
        "controllerDLegerSelfId is {0:?}, which controllerDLegerPeers does not name; \
         write them as controllerDLegerSelfId=n0 and controllerDLegerPeers=n0-host:9877;n1-..."
    )]
    NotAPeer(String),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(
        "cannot use the controller's store {path}: {cause}; check controllerStorePath and that no other process has \
         it, or if it is damaged delete it, and the other members will fill it again"
    )]
    Store { path: PathBuf, cause: io::Error },
    #[error("cannot start the controller's thread: {0}")]
    Thread(#[from] io::Error),
}

/// Why a member cannot go on. Raft cannot resume after that, but a new start finds all that the member agreed to.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "this member of the controller has stopped: {cause}; its store is {path}, so free or mend the volume of \
     controllerStorePath, and start it again"
)]
pub struct Stopped {
    path: PathBuf,
    cause: String,
}

/// Serves until it is stopped or dropped, or [fails](Self::failure).
pub struct Controller {
    address: SocketAddr,
    path: PathBuf,
    member: Weak<ControllerMember>,
    stop: oneshot::Sender<()>,
    /// Closes when the thread has ended.
    failure: watch::Receiver<Option<String>>,
}

impl Controller {
    /// Listens on `bind`, at the port that its settings give this member. Members may share a `directory`.
    pub fn start(
        member_config: MemberConfig,
        bind: IpAddr,
        directory: &Path,
        transport: Transport,
        gate: Gate,
    ) -> Result<Self, StartError> {
        let port = member_config
            .peers
            .get(&member_config.name)
            .and_then(|address| Some(sprocket_protocol::host_and_port(address).ok()?.1));
        let address = SocketAddr::new(bind, port.ok_or_else(|| StartError::NotAPeer(member_config.name.clone()))?);
        let path = directory.join(format!("sprocket-{}.redb", member_config.name));
        let (own_path, (tell_started, started)) = (path.clone(), mpsc::channel());
        let ((stop, stopping), (fail, failure)) = (oneshot::channel(), watch::channel(None));
        std::thread::Builder::new().name("controller".into()).spawn(move || {
            let serve = async {
                let (member, server) = open(member_config, address, own_path, &transport, gate).await?;
                let _ = tell_started.send(Ok(Arc::downgrade(&member)));
                let keeper = member.clone();
                let keeper = tokio::spawn(async move { keeper.run().await });
                tokio::select! {
                    _ = stopping => {}
                    cause = member.failure() => drop(fail.send_replace(Some(cause))),
                }
                keeper.abort();
                server.stop().await;
                member.stop().await;
                Ok(())
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build();
            let served = runtime.map_err(StartError::from).and_then(|runtime| {
                let served = runtime.block_on(serve);
                // A save that is cut short has not been acknowledged.
                runtime.shutdown_timeout(std::time::Duration::from_secs(3));
                served
            });
            if let Err(cause) = served {
                let _ = tell_started.send(Err(cause));
            }
            drop(fail);
        })?;
        let member = started.recv().map_err(io::Error::other)??;
        Ok(Self { address, path, member, stop, failure })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For looking at it from another thread. Its store stays open for as long as it is held.
    pub fn member(&self) -> Weak<ControllerMember> {
        self.member.clone()
    }

    /// Returns only if the member cannot go on. Its process should then exit, so that it is restarted.
    pub async fn failure(&self) -> Stopped {
        let cause = self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        Stopped { path: self.path.clone(), cause: cause.unwrap_or_else(|| "its thread has ended abnormally".into()) }
    }

    /// Returns once the port and the store are free.
    pub async fn stop(mut self) {
        drop(self.stop);
        while self.failure.changed().await.is_ok() {}
    }
}

async fn open(
    member_config: MemberConfig,
    address: SocketAddr,
    path: PathBuf,
    transport: &Transport,
    gate: Gate,
) -> Result<(Arc<ControllerMember>, Server), StartError> {
    let listener = Listener::bind(address)?;
    let start = async {
        let environment = Environment {
            network: Arc::new(Sockets::new(transport)),
            storage: Arc::new(DatabaseFile::open(&path)?),
            executor: Arc::new(tokio::runtime::Handle::current()),
            seed: RandomState::new().hash_one(&member_config.name),
        };
        ControllerMember::start(member_config, environment).await
    };
    let member = Arc::new(start.await.map_err(|cause| StartError::Store { path, cause })?);
    let service = ControllerService { member: member.clone(), gate };
    Ok((member, Server::start_over(transport, [listener], Arc::new(service), LIMITS)))
}

struct ControllerService {
    member: Arc<ControllerMember>,
    gate: Gate,
}

impl Service for ControllerService {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        self.gate.admit(call.header, call.body, call.peer.origin())?;
        let (member, request) = (self.member.clone(), call.defer());
        tokio::spawn(async move {
            let call = request.call();
            call.responder().answer(member.handle(connection(call.peer), call.header.code, call.body).await);
            // The member may have taken note of this report only after it was told of the end.
            if call.peer.is_closed() {
                member.disconnected(connection(call.peer));
            }
        });
        Ok(())
    }

    fn disconnected(&self, peer: &Peer) {
        self.member.disconnected(connection(peer));
    }
}

fn connection(peer: &Peer) -> Connection {
    Connection(peer.id.into())
}
