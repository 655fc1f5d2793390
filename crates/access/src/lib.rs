//! Accounts, request signatures and permissions. This crate knows nothing of sockets.
