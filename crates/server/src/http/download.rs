//! Answers that are too large to hold at once.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use crate::problem::Problem;

/// A download that is sent page by page. `page` gives the rows after a cursor, and the next cursor if there are more.
pub(crate) fn csv_download<C, F>(
    name: &str,
    header: &'static str,
    page: impl Fn(Option<C>) -> F + Send + 'static,
) -> Response
where
    C: Send + 'static,
    F: Future<Output = Result<(Vec<Vec<String>>, Option<C>), Problem>> + Send + 'static,
{
    let chunk = move |after: Option<Option<C>>| {
        let page = after.map(&page);
        async move {
            let Some(page) = page else { return Ok(None) };
            // An error cuts the download off, so that part of an export is never taken for the whole.
            let (rows, next) = page.await.map_err(|problem| std::io::Error::other(problem.cause.to_string()))?;
            let mut csv = csv::Writer::from_writer(Vec::new());
            rows.iter().try_for_each(|row| csv.write_record(row))?;
            std::io::Result::Ok(csv.into_inner().ok().map(|bytes| (bytes, next.map(Some))))
        }
    };
    let chunks = stream::once(async move { Ok(format!("{header}\n").into_bytes()) })
        .chain(stream::try_unfold(Some(None), chunk));
    let disposition = format!("attachment; filename=\"{name}.csv\"");
    ([(CONTENT_TYPE, "text/csv; charset=utf-8".into()), (CONTENT_DISPOSITION, disposition)], Body::from_stream(chunks))
        .into_response()
}
