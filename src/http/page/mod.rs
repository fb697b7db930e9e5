//! The status page: static files built into the binary, and the JSON that they poll.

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

pub fn routes() -> Router<Statuses> {
    let figures = async |State(all): State<Statuses>, RawQuery(query): RawQuery| {
        let status = all.chosen_by(&query.unwrap_or_default()).first().ok_or(StatusCode::NOT_FOUND);
        status.map(|status| file("application/json", status.for_page().to_string()))
    };
    let overview = async |State(all): State<Statuses>| file("application/json", all.overview().to_string());
    Router::new()
        .route("/", get(file("text/html; charset=utf-8", include_str!("index.html"))))
        .route("/page.css", get(file("text/css; charset=utf-8", include_str!("page.css"))))
        .route("/page.js", get(file("text/javascript; charset=utf-8", include_str!("page.js"))))
        .route("/pairs.js", get(file("text/javascript; charset=utf-8", include_str!("pairs.js"))))
        .route("/pairs.json", get(overview))
        .route("/page.json", get(figures))
}
