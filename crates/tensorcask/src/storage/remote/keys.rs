//! Keys with an empty part, such as `a//b` and `/a`.
//!
//! The services take them as they stand, but object_store's paths cannot hold them. So within that crate an empty part
//! is a noncharacter, which is taken out of each request, and put into each listing.

use object_store::{
    client::{HttpError, HttpRequest, HttpResponse},
    path::Path,
};

use super::connector::{buffered, refused};
use crate::error::{Result, bail, err};

const EMPTY: &str = "\u{fdd0}";
const ESCAPED_EMPTY: &str = "%EF%B7%90";
const COPY_SOURCES: [&str; 2] = ["x-amz-copy-source", "x-goog-copy-source"];

/// An extension of a request that has been changed since it was signed.
#[derive(Clone)]
pub(super) struct Rewritten;

fn marked(key: &str) -> String {
    key.split_inclusive('/').flat_map(|part| [if part == "/" { EMPTY } else { "" }, part]).collect()
}

/// The key as the service has it.
pub(super) fn unmarked(key: &str) -> String {
    key.replace(EMPTY, "")
}

/// The same for text with escaped keys in it.
pub(super) fn unmarked_urls(text: &str) -> String {
    text.replace(ESCAPED_EMPTY, "")
}

pub(super) fn has_empty_part(path: &Path) -> bool {
    path.as_ref().contains(EMPTY)
}

pub(super) fn parse(key: &str) -> Result<Path> {
    if key.contains(EMPTY) {
        bail!(InvalidArgument, "this is no valid key: it has the noncharacter U+FDD0");
    }
    Path::parse(marked(key)).map_err(|error| err!(InvalidArgument, "this is no valid key: {error}"))
}

pub(super) fn unmark_request(request: &mut HttpRequest) -> Result<(), HttpError> {
    let without = |text: &str| text.contains(ESCAPED_EMPTY).then(|| unmarked_urls(text));
    if let Some(uri) = without(&request.uri().to_string()) {
        *request.uri_mut() = uri.parse().map_err(refused)?;
        request.extensions_mut().insert(Rewritten);
    }
    for name in COPY_SOURCES {
        if let Some(source) = request.headers().get(name).and_then(|source| without(source.to_str().ok()?)) {
            request.headers_mut().insert(name, source.parse().map_err(refused)?);
            request.extensions_mut().insert(Rewritten);
        }
    }
    Ok(())
}

pub(super) fn is_listing(request: &HttpRequest) -> bool {
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "list-type=2"))
}

pub(super) async fn mark_listing(response: HttpResponse) -> Result<HttpResponse, HttpError> {
    let (response, xml) = buffered(response).await?;
    let mark = |piece: &str| match piece.split_once('>') {
        Some((tag @ ("Key" | "Prefix"), key)) => format!("{tag}>{}", marked(key)),
        _ => piece.to_owned(),
    };
    Ok(response.map(|_| xml.split_inclusive('<').map(mark).collect::<String>().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_comes_back_as_it_was_but_for_the_slash_of_a_folder() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let key: String = (0..random.usize(..7)).map(|_| ['/', 'a'][random.usize(..2)]).collect();
            assert_eq!(unmarked(parse(&key).unwrap().as_ref()), key.strip_suffix('/').unwrap_or(&key));
        }
    }
}
