//! Apache's TLS settings, which both servers have, and what they come to.

use std::path::{Path, PathBuf};

use sprocket_access::{ClientCertificates, ClientTlsConfig, KeyFiles, Secret, ServerTlsConfig, TlsConfig, Trust};

use crate::access::Masked;
use crate::apache::Apache;
use crate::error::{Error, Position, Warning};
use crate::format::{Flag, Format, Location, Optional, Words};
use crate::loader::Loader;
use crate::schema::settings;
use crate::unsupported::UnsupportedKeys;

const USUAL_FILE: &str = "/etc/rocketmq/tls.properties";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsMode {
    Disabled,
    Permissive,
    Enforcing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Optional,
    Require,
}

const MODE: Words<TlsMode> =
    Words(&[("disabled", TlsMode::Disabled), ("permissive", TlsMode::Permissive), ("enforcing", TlsMode::Enforcing)]);
const CLIENT_AUTH: Words<ClientAuth> =
    Words(&[("none", ClientAuth::None), ("optional", ClientAuth::Optional), ("require", ClientAuth::Require)]);

settings! {
    /// What `tls.properties` says.
    pub struct TlsSettings {
        ["TLS"]
        /// A file of these settings, which is applied last.
        "tls.config.file" config_file: Option<PathBuf> = None => "`/etc/rocketmq/tls.properties`, if it exists",
            Optional(Location), AtStart;
        /// Whether to ignore all certificate files, present a self-signed certificate and verify no peer.
        "tls.test.mode.enable" test_mode: Option<bool> = None => "uses the files that are named; Apache's is `true`",
            Optional(Flag), AtStart;

        ["TLS for incoming connections"]
        /// Whether the server's ports accept only plain text, both kinds, or only TLS.
        "tls.server.mode" mode: TlsMode = TlsMode::Permissive, MODE, AtStart;
        /// The server's certificate in PEM, followed by any intermediate certificates.
        "tls.server.certPath" server_certificate: Option<PathBuf> = None => "a self-signed one", Optional(Location), AtStart;
        /// That certificate's key in PEM.
        "tls.server.keyPath" server_key: Option<PathBuf> = None, Optional(Location), AtStart;
        /// The password, if the key is encrypted.
        "tls.server.keyPassword" server_key_password: Option<Secret> = None, Optional(Masked), AtStart;
        /// Whether clients are asked for a certificate, and whether they must have one.
        "tls.server.need.client.auth" client_auth: ClientAuth = ClientAuth::None, CLIENT_AUTH, AtStart;
        /// Whether the server verifies a client's certificate. Otherwise it accepts any.
        "tls.server.authClient" checks_clients: bool = false, Flag, AtStart;
        /// The certificate authorities to verify against, in PEM.
        "tls.server.trustCertPath" trusted_for_clients: Option<PathBuf> = None, Optional(Location), AtStart;

        ["TLS for connections to other nodes"]
        /// Whether connections to other nodes use TLS.
        "tls.enable" enable: Option<bool> = None => "`true` if the mode is `enforcing`", Optional(Flag), AtStart;
        /// If true, the same as `tls.enable=true`.
        "useTLS" use_tls: bool = false, Flag, AtStart;
        /// Whether to verify the other node's certificate. As in Apache, its host name is not checked.
        "tls.client.authServer" checks_servers: bool = false, Flag, AtStart;
        /// The certificate authorities to verify against, in PEM.
        "tls.client.trustCertPath" trusted_for_servers: Option<PathBuf> = None, Optional(Location), AtStart;
        /// The certificate to show to a node that asks for one.
        "tls.client.certPath" client_certificate: Option<PathBuf> = None, Optional(Location), AtStart;
        /// That certificate's key in PEM.
        "tls.client.keyPath" client_key: Option<PathBuf> = None, Optional(Location), AtStart;
        /// The password, if the key is encrypted.
        "tls.client.keyPassword" client_key_password: Option<Secret> = None, Optional(Masked), AtStart;
    }
    renamed: &[];
    constants: &[];
    unsupported: UnsupportedKeys { refused: &[], without_effect: &[], harmless: &[] };
    apache: Apache::ALIKE;
}

impl TlsSettings {
    /// Applies `tls.config.file`. Also warns of settings that check less than they seem to.
    pub fn complete(&mut self) -> Result<Vec<Warning>, Error> {
        let usual = || Path::new(USUAL_FILE).is_file().then(|| USUAL_FILE.into());
        let mut loader = Loader::new(&SCHEMA, self.clone());
        if let Some(file) = self.config_file.clone().or_else(usual) {
            loader.apply_file(&file);
        }
        let mut warnings = loader.finish(None).apply_to(self)?;
        warnings.extend(self.caveat().map(|caveat| Position::default().warning(caveat.into())));
        Ok(warnings)
    }

    /// Checks that the settings fit together, and opens no file.
    pub fn config(&self) -> Result<TlsConfig, Error> {
        Ok(TlsConfig { server: self.server()?, client: self.client()? })
    }

    /// `None` if the mode is `disabled`.
    fn server(&self) -> Result<Option<ServerTlsConfig>, Error> {
        if self.mode == TlsMode::Disabled {
            return Ok(None);
        }
        let own = self.in_force();
        let identity = key_files("server", own.server_certificate, own.server_key, own.server_key_password)?;
        if identity.is_none() && self.test_mode == Some(false) && self.mode == TlsMode::Enforcing {
            return Err(invalid("tls.test.mode.enable=false needs tls.server.certPath and tls.server.keyPath"));
        }
        let trust = || trust(own.checks_clients, own.trusted_for_clients, "tls.server.authClient", "server");
        let clients = match own.client_auth {
            ClientAuth::None => ClientCertificates::Ignored,
            ClientAuth::Optional => ClientCertificates::Optional(trust()?),
            ClientAuth::Require => ClientCertificates::Required(trust()?),
        };
        Ok(Some(ServerTlsConfig { identity, clients, is_enforced: self.mode == TlsMode::Enforcing }))
    }

    /// `None` if the connections that it makes are plain.
    fn client(&self) -> Result<Option<ClientTlsConfig>, Error> {
        if !(self.use_tls || self.enable.unwrap_or(self.mode == TlsMode::Enforcing)) {
            return Ok(None);
        }
        let own = self.in_force();
        let identity = key_files("client", own.client_certificate, own.client_key, own.client_key_password)?;
        let trust = trust(own.checks_servers, own.trusted_for_servers, "tls.client.authServer", "client")?;
        Ok(Some(ClientTlsConfig { trust, identity }))
    }

    /// Whether its ports show an operator's certificate, rather than a self-signed one or none.
    pub fn has_certificate(&self) -> bool {
        self.mode != TlsMode::Disabled && self.in_force().server_certificate.is_some()
    }

    /// Without what the test mode sets aside.
    fn in_force(&self) -> Self {
        let Self { test_mode, mode, enable, use_tls, .. } = *self;
        match test_mode {
            Some(true) => {
                Self { test_mode, mode, enable, use_tls, config_file: self.config_file.clone(), ..Self::default() }
            }
            _ => self.clone(),
        }
    }

    fn caveat(&self) -> Option<&'static str> {
        if self.in_force() != *self {
            return Some("tls.test.mode.enable=true, so no certificate file is used and none is checked; remove it");
        }
        match (self.client_auth, self.checks_clients) {
            (ClientAuth::Require, false) => Some("any client certificate is accepted; set tls.server.authClient=true"),
            (ClientAuth::None, true) => {
                Some("no client is asked for a certificate; set tls.server.need.client.auth=require")
            }
            // A file that is meant for the machine's clients must not stop its server.
            _ if self.test_mode == Some(false) && self.mode == TlsMode::Permissive && !self.has_certificate() => {
                Some("the server shows a self-signed certificate; set tls.server.certPath and tls.server.keyPath")
            }
            _ => None,
        }
    }
}

fn key_files(
    side: &str,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    password: Option<Secret>,
) -> Result<Option<KeyFiles>, Error> {
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(Some(KeyFiles { certificate, key, password })),
        (None, None) => Ok(None),
        _ => Err(invalid(format_args!("set both tls.{side}.certPath and tls.{side}.keyPath; they may name one file"))),
    }
}

fn trust(is_checked: bool, authorities: Option<PathBuf>, switch: &str, side: &str) -> Result<Trust, Error> {
    match authorities {
        _ if !is_checked => Ok(Trust::Anyone),
        Some(file) => Ok(Trust::SignedBy(file)),
        None => {
            Err(invalid(format_args!("{switch}=true needs the authorities to trust; set tls.{side}.trustCertPath")))
        }
    }
}

fn invalid(cause: impl ToString) -> Error {
    Position::default().error(cause.to_string())
}
