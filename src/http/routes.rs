//! What each path answers, and to whom.

use std::collections::HashMap;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode};
use kafka_protocol::ResponseError as Code;

use super::exposition::metrics;
use super::inside::Inside;
use super::views::view;

const TEXT: &str = "text/plain; charset=utf-8";
const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const ASSETS: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("console/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("console/console.js")),
];

type Response = hyper::Response<Full<Bytes>>;

fn respond(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let challenge = (status == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"Ottla\", charset=\"UTF-8\""));
    let always = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(always.into_iter().chain(challenge).map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn login(request: &Request<Incoming>) -> Option<(String, String)> {
    let (scheme, encoded) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    decoded.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

/// A page elsewhere can point its own name at this node, and would then be the console's origin. An address is safe.
fn is_own_host(inside: &Inside, request: &Request<Incoming>) -> bool {
    let authority = request.headers().get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.parse::<IpAddr>().is_ok() || inside.node.config.http.hosts.iter().any(|it| it.eq_ignore_ascii_case(host))
    })
}

pub async fn route(inside: &Inside, address: IpAddr, request: Request<Incoming>) -> Response {
    let (path, is_ready) = (request.uri().path(), inside.node.readiness());
    match (path, is_ready) {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            return respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, "It is read-only.\n");
        }
        ("/health/live", _) => return respond(StatusCode::OK, TEXT, "live\n"),
        ("/health/ready", Ok(())) => return respond(StatusCode::OK, TEXT, "ready\n"),
        ("/health/ready", Err(reason)) => return respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{reason}\n")),
        ("/metrics", _) => {}
        _ if is_own_host(inside, &request) => {}
        _ => {
            return respond(
                StatusCode::MISDIRECTED_REQUEST,
                TEXT,
                "To reach the console by this name, add it to http.allowed.hosts.\n",
            );
        }
    }
    let (login, has_started) = (login(&request), inside.node.has_started());
    let has_login = login.is_some();
    let client = if has_started { inside.client(login, address).await } else { None };
    if path == "/metrics" && !(has_started && has_login && client.is_none()) {
        // Names are not for a page that has only borrowed this node's address.
        let is_from_a_page =
            request.headers().get(header::USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Mozilla/"))
                || request.headers().contains_key("sec-fetch-site")
                || request.headers().contains_key(header::REFERER);
        let client = client.filter(|_| !is_from_a_page || is_own_host(inside, &request));
        return respond(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            metrics(inside, client.as_deref()).await,
        );
    }
    let Some(client) = client else {
        return match has_started {
            true => respond(StatusCode::UNAUTHORIZED, TEXT, "Log in as a user of this cluster.\n"),
            false => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "The node is starting.\n"),
        };
    };
    if let Some((_, kind, asset)) = ASSETS.iter().find(|(at, ..)| *at == path) {
        return respond(StatusCode::OK, kind, *asset);
    }
    let query: HashMap<_, _> =
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect();
    let _turn = inside.turns.acquire().await;
    match view(&client, path, &query).await {
        Ok(Some(json)) => respond(StatusCode::OK, "application/json", json.to_string()),
        Ok(None) => respond(StatusCode::NOT_FOUND, TEXT, "There is no such page.\n"),
        Err(error) => {
            let status = match error.code() {
                Some(
                    Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed | Code::ClusterAuthorizationFailed,
                ) => StatusCode::FORBIDDEN,
                Some(Code::UnknownTopicOrPartition | Code::InvalidTopicException | Code::GroupIdNotFound) => {
                    StatusCode::NOT_FOUND
                }
                _ => StatusCode::BAD_GATEWAY,
            };
            respond(status, TEXT, error.to_string())
        }
    }
}
