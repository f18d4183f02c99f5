//! Reads a text file a line at a time.

use std::future::ready;
use std::path::Path;
use std::pin::pin;

use anyhow::{Context, Result, ensure};
use futures::{Stream, StreamExt, stream};
use tokio::fs::{self, File};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

/// Keeps a file with no line breaks from being read into memory whole.
const MAX_LINE_BYTES: usize = 64 * 1024;

/// The lines that are not blank, each with its number in the file.
pub async fn read(path: &Path) -> Result<impl Stream<Item = (usize, Result<String>)> + use<>> {
    // A pipe could not be read again after `check`.
    ensure!(fs::metadata(path).await?.is_file(), "not a regular file");
    let codec = LinesCodec::new_with_max_length(MAX_LINE_BYTES);
    let lines = FramedRead::new(File::open(path).await?, codec).map(text_of);
    let numbered = stream::iter(1..).zip(lines);
    Ok(numbered.filter(|(_, text)| ready(!text.as_ref().is_ok_and(|text| text.trim().is_empty()))))
}

/// Fails at the first bad line, or gives how many lines `read` yields and the number of the last.
pub async fn check(path: &Path) -> Result<(usize, usize)> {
    let mut lines = pin!(read(path).await?);
    let (mut total, mut last) = (0, 0);
    while let Some((number, text)) = lines.next().await {
        text.with_context(|| format!("line {number}"))?;
        (total, last) = (total + 1, number);
    }
    Ok((total, last))
}

fn text_of(line: Result<String, LinesCodecError>) -> Result<String> {
    let line = line.with_context(|| format!("expected at most {MAX_LINE_BYTES} bytes of UTF-8"))?;
    ensure!(
        !line.contains(['\r', '\0']),
        "found a stray CR or NUL; save the file as UTF-8, with LF or CRLF line ends"
    );
    // A byte order mark is not part of the text.
    Ok(line.trim_start_matches('\u{feff}').to_owned())
}
