//! What the sender of a request must be allowed, where access is controlled.

use crate::Refusal;
use crate::frame::Header;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need<'a> {
    /// No account is needed.
    Nothing,
    /// Any account will do.
    Account,
    Admin,
    /// To be a node of the cluster, or an admin.
    Peer,
    /// To be a node of the cluster.
    Node,
    Publish(&'a str),
    Subscribe(&'a str),
    /// To consume in this group's name.
    Join(&'a str),
    /// To look at a topic's figures, as those who publish or subscribe to it may, and admins.
    Topic(&'a str),
    /// To look at a group's figures, as those who may join it may, and admins.
    Group(&'a str),
    /// A right to the topic of a record that is named by its offset. Only the handler, which reads it, can check that.
    Record,
}

/// Grants a need, or says why not.
pub type Authorizer<'a> = dyn Fn(Need<'_>) -> Result<(), Refusal> + 'a;

/// What a request's declaration says that it needs.
#[derive(Clone, Copy)]
pub enum Needs {
    Fixed(Need<'static>),
    /// An account, with rights to what the request names. This reads the request just as its handler will, and
    /// passes each need to the authorizer.
    Named(fn(&Header, &[u8], &Authorizer<'_>) -> Result<(), Refusal>),
}
