//! The status page: static files built into the binary, and the JSON that they poll.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::Statuses;

/// The content security policy. The page shows keys, which come from users' rows, so nothing may load from
/// elsewhere and no text may become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

const DEFAULT_RULES: usize = 50;

/// A response with its content type and the security headers.
fn file<T: IntoResponse>(
    content_type: &'static str,
    body: T,
) -> ([(header::HeaderName, &'static str); 4], T) {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, body)
}

/// The parameters `source` and `cache` choose the pair, `search` narrows the rules, and `rules` says how many of
/// them to send.
async fn figures(State(all): State<Statuses>, RawQuery(query): RawQuery) -> impl IntoResponse {
    let query = query.unwrap_or_default();
    let parameters: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
    let search = parameters.get("search").map_or("", |search| search);
    let rules = parameters.get("rules").and_then(|rules| rules.parse().ok()).unwrap_or(DEFAULT_RULES);
    let page = all.for_page(&query, search, rules).ok_or(StatusCode::SERVICE_UNAVAILABLE);
    page.map(|page| file("application/json", page.to_string()))
}

pub fn routes() -> Router<Statuses> {
    let script = |text: &'static str| get(file("text/javascript; charset=utf-8", text));
    Router::new()
        .route("/", get(file("text/html; charset=utf-8", include_str!("index.html"))))
        .route("/page.css", get(file("text/css; charset=utf-8", include_str!("page.css"))))
        .route("/page.js", script(include_str!("page.js")))
        .route("/health.js", script(include_str!("health.js")))
        .route("/work.js", script(include_str!("work.js")))
        .route("/tables.js", script(include_str!("tables.js")))
        .route("/dom.js", script(include_str!("dom.js")))
        .route("/format.js", script(include_str!("format.js")))
        .route("/pairs.js", script(include_str!("pairs.js")))
        .route("/page.json", get(figures))
}
