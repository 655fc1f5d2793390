//! The options that say who a command is, and whom it trusts.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use sprocket_access::Secret;
use sprocket_admin::AdminError;
use sprocket_client::{Endpoint, Error, Tls};
use sprocket_protocol::Status;

use crate::{CLUSTER_SECRET_VARIABLE, SECRET_KEY_VARIABLE};

#[derive(clap::Args)]
#[command(next_help_heading = "Credentials and TLS")]
pub(super) struct Identity {
    /// The account to sign requests as; its secret key comes from --secret-key-file or SPROCKET_SECRET_KEY
    #[arg(long, global = true, value_name = "NAME", env = "SPROCKET_ACCESS_KEY")]
    access_key: Option<String>,
    /// A file that holds the account's secret key
    #[arg(long, global = true, value_name = "FILE", env = "SPROCKET_SECRET_KEY_FILE")]
    secret_key_file: Option<PathBuf>,
    /// A file with the cluster's secret, for a controller that admits only nodes; an admin account does too
    #[arg(long, global = true, value_name = "FILE", env = CLUSTER_SECRET_VARIABLE)]
    cluster_secret_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "SPROCKET_TLS_TRUST")]
    tls_trust: Option<PathBuf>,
    /// Take a trusted certificate whichever host it is for
    #[arg(long, global = true, env = "SPROCKET_TLS_ANY_HOST")]
    tls_any_host: bool,
    /// Use TLS, and without --tls-trust take any certificate; this stops eavesdroppers, but not impostors
    #[arg(long, global = true, env = "SPROCKET_TLS_UNVERIFIED")]
    tls_unverified: bool,
    /// A certificate to show to servers that want one
    #[arg(long, global = true, value_name = "FILE", env = "SPROCKET_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key, unless it is in the same file
    #[arg(long, global = true, value_name = "FILE", env = "SPROCKET_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// A file that holds that key's password
    #[arg(long, global = true, value_name = "FILE", env = "SPROCKET_TLS_KEY_PASSWORD_FILE")]
    tls_key_password_file: Option<PathBuf>,
}

impl Identity {
    pub(super) fn apply(&self, mut endpoint: Endpoint) -> anyhow::Result<Endpoint> {
        match (&self.access_key, self.secret_key()?) {
            (Some(name), Some(secret)) => endpoint = endpoint.credentials(name, secret.expose()),
            (Some(_), None) => {
                bail!("--access-key needs its secret key, in --secret-key-file or {SECRET_KEY_VARIABLE}")
            }
            (None, Some(_)) => bail!("there is a secret key, but no account; name it with --access-key"),
            (None, None) => {}
        }
        Ok(match self.tls()? {
            Some(tls) => endpoint.tls(tls)?,
            None => endpoint,
        })
    }

    pub(super) fn cluster_secret(&self) -> anyhow::Result<Option<Secret>> {
        self.cluster_secret_file.as_deref().map(read_secret).transpose()
    }

    fn secret_key(&self) -> anyhow::Result<Option<Secret>> {
        let from_environment =
            || std::env::var(SECRET_KEY_VARIABLE).ok().filter(|key| !key.is_empty()).map(Secret::new);
        Ok(self.secret_key_file.as_deref().map(read_secret).transpose()?.or_else(from_environment))
    }

    fn tls(&self) -> anyhow::Result<Option<Tls>> {
        let is_about_a_key = self.tls_key.is_some() || self.tls_key_password_file.is_some();
        let mut tls = match &self.tls_trust {
            _ if is_about_a_key && self.tls_cert.is_none() => bail!("a TLS key needs its certificate; add --tls-cert"),
            Some(file) if self.tls_any_host => Tls::trusting(file).any_host(),
            Some(file) => Tls::trusting(file),
            None if self.tls_unverified => Tls::unverified(),
            // Going on would send in plain text what was meant to be encrypted.
            None if self.tls_any_host || self.tls_cert.is_some() => {
                bail!("say whom TLS is to trust, with --tls-trust or --tls-unverified")
            }
            None => return Ok(None),
        };
        if let Some(certificate) = &self.tls_cert {
            tls = tls.certificate(certificate, self.tls_key.as_ref().unwrap_or(certificate));
        }
        if let Some(file) = &self.tls_key_password_file {
            tls = tls.key_password(read_secret(file)?.expose());
        }
        Ok(Some(tls))
    }
}

fn read_secret(file: &Path) -> anyhow::Result<Secret> {
    Secret::from_file(file).with_context(|| format!("cannot read the secret in {}", file.display()))
}

/// Names the options that help, if the failure is one that they could mend.
pub(super) fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    let cause = error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(AdminError::Call(cause)) => Some(cause),
        _ => cause.downcast_ref(),
    });
    let remedy = match cause {
        Some(
            Error::Network { reason, .. } | Error::NoNameServer { reason, .. } | Error::Refused { remark: reason, .. },
        ) if reason.contains("TLS") => "--help lists the options for TLS, such as --tls-trust",
        // A setting that is not live is refused with the same code.
        Some(Error::Refused { remark, .. }) if remark.contains("at run time") => return error,
        // Apache 4 refuses with the code of any other failure.
        Some(Error::Refused { code, remark, .. })
            if *code == Status::NO_PERMISSION.0 || remark.contains("AclException") =>
        {
            "if that is for want of an account, give one with --access-key and --secret-key-file"
        }
        _ => return error,
    };
    anyhow!("{error:#}; {remedy}")
}
