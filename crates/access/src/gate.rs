//! The one check that every request passes.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sprocket_protocol::frame::Header;
use sprocket_protocol::record::{Message, Record};
use sprocket_protocol::{Content, Need, Needs, Refusal, Status, requests};

use crate::signature::{Signed, TextSignature, is_relayed};
use crate::{Account, Accounts, AllowList, Cluster, Credentials, Denied, Networks, log_refusal};

const UNSIGNED: &str = "the request is not signed; give the client an account's keys";
const FOR_CLIENTS: &str = "a named listener is for clients; give nodes the address of listenPort";
const NEEDS_SECRET: &str =
    "on a named listener no address counts as a node's; give the cluster's secret, as with --cluster-secret-file";

/// The default lets everybody do everything.
#[derive(Clone, Default)]
pub struct Gate {
    /// `None` if access control is off.
    pub accounts: Option<Arc<Accounts>>,
    pub cluster: Cluster,
    /// A server applies these to connections, before any request gets here.
    pub networks: Networks,
    /// Those that may say, by the PROXY protocol, whose connection they carry.
    pub proxies: AllowList,
}

/// The connection that a request came on.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub address: IpAddr,
    /// The same, unless it may be a forwarder's. Only this one counts for the accounts' address lists.
    pub trustworthy_address: Option<IpAddr>,
    /// It has proved the cluster's secret, or its address is listed.
    pub is_node: bool,
    /// Those are for other networks, whose clients may all seem to have a node's address.
    pub is_on_named_listener: bool,
}

/// Whoever sent a request that was let in.
#[derive(Clone, Debug)]
pub struct Caller(Option<Arc<Account>>);

impl Gate {
    /// A code that is not declared is never let in, as nobody has said what it needs.
    pub fn admit(&self, header: &Header, body: &[u8], from: Origin) -> Result<Caller, Refusal> {
        let undeclared = || {
            Status::REQUEST_CODE_NOT_SUPPORTED.because(format_args!("request code {} is not supported", header.code))
        };
        match (requests::needs(header.code).ok_or_else(undeclared)?, &self.accounts) {
            (Needs::Fixed(Need::Node), _) if from.is_on_named_listener => {
                Err(Status::NO_PERMISSION.because(FOR_CLIENTS))
            }
            (Needs::Fixed(Need::Node | Need::Peer | Need::Account), _) if from.is_node && !is_relayed(header) => {
                Ok(Caller::UNLIMITED)
            }
            (Needs::Fixed(Need::Peer), None) if from.is_on_named_listener && !self.cluster.is_open() => {
                Err(Status::NO_PERMISSION.because(NEEDS_SECRET))
            }
            (Needs::Fixed(Need::Node), _) | (Needs::Fixed(Need::Peer), None) => {
                self.cluster.check(from.address).inspect_err(log_refusal).map(|()| Caller::UNLIMITED)
            }
            (Needs::Fixed(Need::Nothing), _) | (_, None) => Ok(Caller::UNLIMITED),
            (needs, Some(accounts)) => {
                let caller = Caller::identify(accounts, needs, header, body, from)?;
                if let Some(account) = &caller.0 {
                    account.check_all(needs, header, body)?;
                }
                Ok(caller)
            }
        }
    }

    /// Finds out who has made a gRPC call. Also returns the account that it names, in whose name it can be forwarded.
    /// `from` is as [`Origin::trustworthy_address`].
    pub fn authenticate(
        &self,
        from: Option<IpAddr>,
        signature: Option<TextSignature<'_>>,
    ) -> Result<(Caller, Option<Arc<Account>>), Denied> {
        let Some(rules) = self.accounts.as_ref().map(|accounts| accounts.rules()) else {
            return Ok((Caller::UNLIMITED, None));
        };
        let signed = signature.ok_or_else(|| Denied(UNSIGNED.into())).and_then(|signature| {
            let account = rules.accounts.get(signature.access_key);
            let has_signed = |credentials: &Credentials| credentials.signed_text(&signature);
            let caller = Caller::of(account, signature.access_key, from, has_signed)?;
            Ok((caller, account.cloned()))
        });
        if from.is_some_and(|address| rules.trusts(address)) {
            Ok((Caller::UNLIMITED, signed.ok().and_then(|(_, account)| account)))
        } else {
            signed
        }
    }

    /// Whether a client at this address is served at all.
    pub fn check_client(&self, address: IpAddr) -> Result<(), Refusal> {
        self.networks.check(address)
    }

    /// Whether a peer at this address may register or replicate without the secret, as Apache's must.
    pub fn check_node(&self, address: IpAddr) -> Result<(), Refusal> {
        self.cluster.check(address).and_then(|()| self.networks.check(address))
    }

    /// For a caller that was let in some time ago: its account may have changed since, or gone.
    pub fn still_allows(&self, caller: &Caller, need: Need<'_>) -> bool {
        let (Some(accounts), Some(then)) = (&self.accounts, &caller.0) else { return true };
        let now = accounts.rules().accounts.get(then.name()).cloned();
        now.is_some_and(|now| now.secret_key == then.secret_key && now.may(need))
    }
}

impl Caller {
    /// A node, somebody at a trusted address, or anybody where access is not controlled.
    pub const UNLIMITED: Self = Self(None);

    pub fn check(&self, need: Need<'_>) -> Result<(), Denied> {
        self.0.as_ref().map_or(Ok(()), |account| account.check(need))
    }

    pub fn may(&self, need: Need<'_>) -> bool {
        self.0.as_ref().is_none_or(|account| account.may(need))
    }

    /// See [`Account::check_record`].
    pub fn check_record<'a>(&self, right: fn(&'a str) -> Need<'a>, message: &Message<'a>) -> Result<(), Denied> {
        self.0.as_ref().map_or(Ok(()), |account| account.check_record(right, message))
    }

    /// For records that were read from a topic that the caller may read: any that is a retry or a dead letter needs the
    /// right to the topic that it was first sent to as well.
    pub fn check_first_topics(&self, records: &[u8]) -> Result<(), Denied> {
        let Some(account) = &self.0 else { return Ok(()) };
        Record::each(records)
            .flatten()
            .try_for_each(|record| account.check_first_topic(record.message.topic, &record.message))
    }

    /// Whether the accounts have changed since it was let in.
    pub fn is_outdated(&self) -> bool {
        self.0.as_ref().is_some_and(|account| account.is_outdated.load(Ordering::Relaxed))
    }

    /// `None` for [`Self::UNLIMITED`].
    pub fn account_name(&self) -> Option<&str> {
        self.0.as_deref().map(Account::name)
    }

    fn identify(
        accounts: &Accounts,
        needs: Needs,
        header: &Header,
        body: &[u8],
        from: Origin,
    ) -> Result<Caller, Refusal> {
        let rules = accounts.rules();
        let own_address = from.trustworthy_address.filter(|_| !is_relayed(header));
        if own_address.is_some_and(|address| rules.trusts(address)) {
            return Ok(Caller::UNLIMITED);
        }
        let request = Signed::read(header, body).map_err(|_| unsigned(needs, from.address))?;
        let account = rules.accounts.get(request.access_key);
        Ok(Self::of(account, request.access_key, own_address, |credentials| credentials.signed(&request))?)
    }

    /// `account` is that of the access key, if there is one.
    fn of(
        account: Option<&Arc<Account>>,
        access_key: &str,
        own_address: Option<IpAddr>,
        has_signed: impl FnOnce(&Credentials) -> bool,
    ) -> Result<Caller, Denied> {
        match account {
            Some(account) if own_address.is_some_and(|address| account.trusted.contains(address)) => {
                Ok(Caller::UNLIMITED)
            }
            Some(account) if has_signed(account.credentials()) => Ok(Caller(Some(account.clone()))),
            _ => Err(Denied(format!(
                "the signature is not that of an account {access_key:?}; check the access key and the secret key"
            ))),
        }
    }
}

/// Nodes sign nothing, so a request that a slave makes of its master may be from one that is not known as a node.
fn unsigned(needs: Needs, from: IpAddr) -> Refusal {
    if !matches!(needs, Needs::Fixed(Need::Peer | Need::Account)) {
        return Status::NO_PERMISSION.because(UNSIGNED);
    }
    let as_node = Cluster::refusal(from);
    log_refusal(&as_node);
    Status::NO_PERMISSION.because(format_args!("{UNSIGNED}. And {}", as_node.remark))
}
