//! Reads HTTP bodies within a bound, so that a broken server or proxy cannot exhaust memory.

use std::io;

use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, Stream, io::copy_buf, stream};

/// A body that is too long is cut one byte past `max_bytes`.
pub async fn read(body: impl AsyncBufRead, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // `read_to_end` would zero its whole buffer again after each wait.
    copy_buf(body.take(max_bytes as u64 + 1), &mut bytes).await?;
    Ok(bytes)
}

/// A line that is too long is cut after `max_bytes`, so it fails to parse as JSON.
pub fn lines(
    body: impl AsyncBufRead + Unpin,
    max_bytes: usize,
) -> impl Stream<Item = io::Result<Vec<u8>>> {
    stream::try_unfold(body, move |mut body| async move {
        let (mut line, mut bounded) = (Vec::new(), (&mut body).take(max_bytes as u64));
        let len = bounded.read_until(b'\n', &mut line).await?;
        Ok((len != 0).then_some((line, body)))
    })
}

#[cfg(test)]
mod tests {
    use futures_util::{
        StreamExt, TryStreamExt,
        io::{BufReader, repeat},
    };

    use super::*;

    #[tokio::test]
    async fn an_endless_body_is_cut() {
        let endless = || BufReader::new(b"a\n".chain(repeat(b'x')));
        assert_eq!(read(endless(), 4).await.unwrap(), b"a\nxxx");
        let lines: Vec<_> = lines(endless(), 4).take(2).try_collect().await.unwrap();
        assert_eq!(lines, [&b"a\n"[..], b"xxxx"]);
    }
}
