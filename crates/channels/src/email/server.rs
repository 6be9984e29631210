//! Where the mail server is, and how the way there is protected.

use std::path::Path;

use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, TlsParameters};
use lettre::transport::smtp::{SUBMISSION_PORT, SUBMISSIONS_PORT};
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use url::Url;

use super::EmailSettings;
use crate::setup::{SetupError, bare_host, invalid, is_loopback, read_setting};

const MALFORMED: &str = "must look like smtp://user:password@host:port, with the user and password percent-encoded";

#[derive(Clone)]
pub(super) struct Server {
    pub host: String,
    pub port: u16,
    pub security: Security,
    pub login: Option<Credentials>,
}

#[derive(Clone)]
pub(super) enum Security {
    Plain,
    StartTls(TlsParameters),
    Tls(TlsParameters),
}

impl Server {
    pub fn new(settings: &EmailSettings) -> Result<Self, SetupError> {
        let url = settings.url.as_ref().ok_or(invalid("url", "is missing"))?;
        // A path or a fragment is the rest of a password that held a `/` or a `#`.
        let url = Url::parse(url.expose_secret())
            .ok()
            .filter(|url| !bare_host(url).is_empty() && matches!(url.path(), "" | "/") && url.fragment().is_none())
            .ok_or(invalid("url", MALFORMED))?;
        let security = security(&url, settings.ca_file.as_deref())?;
        let usual_port = if matches!(security, Security::Tls(_)) { SUBMISSIONS_PORT } else { SUBMISSION_PORT };
        Ok(Self { host: bare_host(&url).into(), port: url.port().unwrap_or(usual_port), security, login: login(&url)? })
    }
}

fn security(url: &Url, ca_file: Option<&Path>) -> Result<Security, SetupError> {
    let tls = || tls(bare_host(url), ca_file);
    match (url.scheme(), url.query()) {
        ("smtps", None) => tls().map(Security::Tls),
        ("smtp", None) if is_loopback(url) && ca_file.is_none() => Ok(Security::Plain),
        ("smtp", None | Some("tls=required")) => tls().map(Security::StartTls),
        ("smtp", Some("tls=none")) => Ok(Security::Plain),
        ("smtp" | "smtps", _) => {
            Err(invalid("url", "takes only `?tls=required` or `?tls=none`, and only with smtp://"))
        }
        _ => Err(invalid("url", "must start with smtp:// or smtps://")),
    }
}

fn tls(host: &str, ca_file: Option<&Path>) -> Result<TlsParameters, SetupError> {
    let mut builder = TlsParameters::builder(host.into());
    if let Some(path) = ca_file {
        let pem = read_setting("ca_file", path)?;
        let roots = Certificate::from_pem(pem.as_bytes()).ok().filter(|_| pem.contains("BEGIN CERTIFICATE"));
        let roots = roots.ok_or(invalid("ca_file", "holds no PEM certificate"))?;
        builder = builder.certificate_store(CertificateStore::None).add_root_certificate(roots);
    }
    builder.build_rustls().map_err(|error| SetupError::Tls(error.into()))
}

fn login(url: &Url) -> Result<Option<Credentials>, SetupError> {
    let decode = |part| percent_decode_str(part).decode_utf8().map(String::from).map_err(|_| invalid("url", MALFORMED));
    match (url.username(), url.password()) {
        ("", None) => Ok(None),
        ("", Some(_)) | (_, None) => Err(invalid("url", "needs both a user and a password, or neither")),
        (user, Some(password)) => Ok(Some(Credentials::new(decode(user)?, decode(password)?))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_plain_text_by_default() {
        for (url, expected) in [
            ("smtp://127.0.0.1:2525", ("plain", 2525)),
            ("smtp://[::1]:25", ("plain", 25)),
            ("smtp://localhost:25?tls=required", ("starttls", 25)),
            ("smtp://mail.example", ("starttls", 587)),
            ("smtp://127.0.0.1.example", ("starttls", 587)),
            ("smtp://mail.example:25?tls=none", ("plain", 25)),
            ("smtps://mail.example", ("tls", 465)),
        ] {
            let server = Server::new(&EmailSettings { url: Some(url.into()), ..Default::default() }).unwrap();
            let security = match server.security {
                Security::Plain => "plain",
                Security::StartTls(_) => "starttls",
                Security::Tls(_) => "tls",
            };
            assert_eq!((security, server.port), expected, "{url}");
        }
    }
}
