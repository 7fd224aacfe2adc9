//! The credentials of a model provider or a package registry, as the secret proxy holds them and has them renewed.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Sensitive;

/// Where Google's clients exchange a refresh token for an access token.
pub const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

/// One entry of an `allow` list: the methods and paths of requests that may carry the credential.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// The methods, in upper case. An empty list stands for every method.
    pub methods: Vec<String>,
    /// A glob for the path. One that ends in `/**` also matches the path before that.
    pub path: String,
}

/// One credential, and the requests that get it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    /// What stands for the credential in the guest, and in the record of its use.
    pub placeholder: String,
    /// The servers that get it, each as `scheme://host:port`.
    pub origins: Vec<String>,
    pub usage: Usage,
    /// The requests that get it. An empty list stands for all.
    pub allow: Vec<Rule>,
    /// The globs of the paths that never get it, in lower case.
    pub deny: Vec<String>,
    /// Its value, or `None` if the proxy must ask for one.
    pub value: Option<Issued>,
}

/// How a credential gets into a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Usage {
    /// It takes its placeholder's place, in one of these headers.
    InPlace { headers: Vec<String> },
    /// A request whose bearer token is the placeholder is signed with AWS's SigV4.
    Signature { region: String, service: String },
    /// It takes the place of the bearer token. The proxy itself answers a refresh at [`GOOGLE_TOKEN_URL`].
    Google,
    /// It becomes this header of each allowed request that has no login of its own. `prefix` is the registry's path.
    Reads { header: String, prefix: String },
    /// As `Reads`, for an image registry, which has a token for each repository.
    Pulls,
    /// It has no value. The server is a gateway, and gets the credentials that are granted for this host.
    GatewayTo(String),
}

/// A credential's value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Issued {
    /// A key, a header's whole value, or AWS's secret key.
    pub value: Sensitive,
    /// The id of an AWS key, and its session token if it has one.
    pub aws: Option<(String, Option<Sensitive>)>,
    pub expires: Option<SystemTime>,
}

/// The proxy's request for a new value. It is answered with a `Result<Issued, String>`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Renewal {
    pub placeholder: String,
    /// The repository that the guest pulls from, or nothing.
    pub repository: String,
    /// The id and the secret of the agent's own OAuth client, as it gave them in its last refresh.
    pub client: Option<(String, String)>,
}

impl Issued {
    /// A value that does not expire.
    pub fn lasting(value: impl Into<Vec<u8>>) -> Issued {
        Issued { value: Sensitive(value.into()), aws: None, expires: None }
    }
}
