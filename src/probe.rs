//! Health checks that reach the kubelet's verdict, and when a run of them changes one's mind.

use std::{fmt, net::Ipv4Addr, str::FromStr, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};

use tokio::{
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::Stream;

use crate::text::root_cause;

/// The kubelet's limits.
const REDIRECTS: usize = 10;
const BODY: usize = 10 * 1024;

pub const INTERVAL: Duration = Duration::from_millis(500);
/// So that one slow answer causes no handover.
pub const FAILURES_TO_FALL: u32 = 3;
/// So that an application that flaps does not keep winning.
const PASSES_TO_RISE: u32 = 6;

/// How often an application is checked, and how soon it counts as unwell.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub while_well: Duration,
    pub otherwise: Duration,
    pub failures: u32,
}

impl Pace {
    pub const fn every(interval: Duration) -> Self {
        Self { while_well: interval, otherwise: interval, failures: FAILURES_TO_FALL }
    }
}

/// Checks for ever, and gives the first outcome, then each change of verdict.
pub fn verdicts<F: Future<Output = Result<(), String>>>(
    pace: Pace,
    mut check: impl FnMut() -> F,
) -> impl Stream<Item = Result<(), String>> + Unpin {
    Box::pin(async_stream::stream! {
        // An application that has yet to fall needs to pass only once.
        let (mut well, mut needed, mut streak, mut is_first) = (false, 1, 0, true);
        loop {
            let began = Instant::now();
            let outcome = check().await;
            streak = if outcome.is_ok() == well { 0 } else { streak + 1 };
            let has_changed = streak == needed;
            if has_changed {
                well = !well;
                (needed, streak) = (if well { pace.failures } else { PASSES_TO_RISE }, 0);
            }
            if std::mem::take(&mut is_first) || has_changed {
                yield outcome;
            }
            sleep_until(began + if well { pace.while_well } else { pace.otherwise }).await;
        }
    })
}

/// An http:// URL to request, or a tcp:// one to connect to.
#[derive(Clone, PartialEq, Eq)]
pub struct Probe {
    /// Without a user or a password.
    url: Uri,
    authorization: Option<HeaderValue>,
}

/// Keeps the password out of any log.
impl fmt::Debug for Probe {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(formatter)
    }
}

/// No message repeats the URL, since a mistyped one can have its password anywhere.
impl FromStr for Probe {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "is not an http:// URL, such as http://127.0.0.1:8080/healthz, nor tcp://HOST:PORT; \
                             in a password or a path, write special characters as %XX";
        let text = utf8_percent_encode(text, CONTROLS).to_string();
        let given: Uri = text.parse().map_err(|_| SHAPE)?;
        let is_tcp = given.scheme_str().is_some_and(|scheme| scheme.eq_ignore_ascii_case("tcp"));
        let authority = given.authority().filter(|_| is_tcp || given.scheme_str() == Some("http"));
        let authority = authority.filter(|authority| !authority.host().is_empty()).ok_or(SHAPE)?;
        let (user, server) = match authority.as_str().rsplit_once('@') {
            Some((user, server)) => (Some(user), server),
            None => (None, authority.as_str()),
        };
        // The HTTP client would take any other port for 80.
        let port = server[authority.host().len()..].trim_start_matches(':');
        if !port.is_empty() && !port.parse::<u16>().is_ok_and(|port| port != 0) {
            return Err("its port is not from 1 to 65535; in a password, write / ? and # as %XX");
        }
        // So that `[$(POD_IP)]` serves both families.
        let is_ipv4 = authority.host().trim_matches(['[', ']']).parse::<Ipv4Addr>().is_ok();
        let server = if is_ipv4 { &server.replace(['[', ']'], "") } else { server };
        if is_tcp {
            let is_bare = user.is_none()
                && !port.is_empty()
                && given.path_and_query().is_none_or(|rest| rest == "/");
            let url = format!("tcp://{server}").parse().ok().filter(|_| is_bare).ok_or(SHAPE)?;
            return Ok(Self { url, authorization: None });
        }
        let query = given.query().map(|query| format!("?{query}")).unwrap_or_default();
        let url = format!("http://{server}{}{query}", without_dots(given.path()));
        let authorization = user.map(|user| {
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            let pair: Vec<_> = percent_decode_str(&format!("{name}:{password}")).collect();
            format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into().expect("it is ASCII")
        });
        Ok(Self { url: url.parse().map_err(|_| SHAPE)?, authorization })
    }
}

/// Resolves `.` and `..`, as every client does before it asks.
fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}

impl Probe {
    /// Gives the problem, unless the connection is accepted, or the last status is from 200 to 399.
    pub async fn check(&self, patience: Duration) -> Result<(), String> {
        let check = async {
            match self.url.authority().filter(|_| self.is_tcp()) {
                Some(server) => TcpStream::connect(server.as_str())
                    .await
                    .map(drop)
                    .map_err(|error| root_cause(&error)),
                None => self.follow_redirects().await,
            }
        };
        timeout(patience, check)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {patience:?}")))
    }

    fn is_tcp(&self) -> bool {
        self.url.scheme_str() == Some("tcp")
    }

    async fn follow_redirects(&self) -> Result<(), String> {
        let mut target = self.clone();
        for _ in 0..REDIRECTS {
            let response = target.get().await?;
            match target.redirect(&response) {
                Some(next) => target = next,
                None => return judge(response).await,
            }
        }
        Err(format!("redirected {REDIRECTS} times"))
    }

    async fn get(&self) -> Result<Response<Incoming>, String> {
        let mut request = Request::get(&self.url)
            .header(header::ACCEPT, "*/*")
            .header(header::CONNECTION, "close")
            .header(header::USER_AGENT, concat!("electd/", env!("CARGO_PKG_VERSION")));
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        // A new connection each time, as the application's own clients would need.
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .http1_title_case_headers(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .build_http();
        let request = request.body(Empty::<Bytes>::new()).expect("its parts are checked");
        client.request(request).await.map_err(|error| root_cause(&error))
    }

    /// Where a redirect leads, if that is plain HTTP on the same host. Any other passes as it is.
    fn redirect(&self, response: &Response<Incoming>) -> Option<Self> {
        let redirects = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
        let location = response.headers().get(header::LOCATION).filter(|_| redirects)?;
        let location = String::from_utf8_lossy(location.as_bytes()).replace(' ', "%20");
        let (server, path) = (self.url.authority()?, self.url.path());
        let mut next: Self = match location.as_bytes() {
            [b'/', b'/', ..] => format!("http:{location}"),
            [b'/', ..] => format!("http://{server}{location}"),
            [b'?', ..] => format!("http://{server}{path}{location}"),
            _ if location.split(['/', '?', '#']).next()?.contains(':') => location,
            _ => format!("http://{server}{}/{location}", path.rsplit_once('/')?.0),
        }
        .parse()
        .ok()?;
        if next.url.authority() == Some(server) {
            next.authorization = next.authorization.or(self.authorization.clone());
        }
        (next.url.host()?.eq_ignore_ascii_case(server.host()) && !next.is_tcp()).then_some(next)
    }
}

/// An application that sends its headers and then hangs is not well.
async fn judge(response: Response<Incoming>) -> Result<(), String> {
    if !(200..400).contains(&response.status().as_u16()) {
        return Err(format!("status {}", response.status()));
    }
    let (mut body, mut length) = (response.into_body(), 0);
    while length < BODY
        && let Some(frame) = body.frame().await
    {
        length += frame.map_err(|error| root_cause(&error))?.data_ref().map_or(0, Bytes::len);
    }
    Ok(())
}
