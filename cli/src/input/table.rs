//! CSV as people save it: any usual separator, a title above the header, empty rows, headers in another case.

use super::{Row, Rows};
use agentmesh_messages::{Json, Name};
use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;
use std::collections::HashSet;
use std::io::Read;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows are looked at to find the separator and the header.
const SAMPLE: usize = 50;
/// Each costs a second reading of what it swallowed.
const MOST_STRAY_QUOTES: usize = 100;

/// A row's first line, and its cells or why it has none.
type Record = (usize, Result<StringRecord, String>);

struct Layout {
    separator: u8,
    /// How many rows with text stand above the header.
    above: usize,
    /// Higher is likelier: names that the workflow knows, rows that fit, columns.
    score: (usize, usize, usize),
}

pub(super) fn rows<'a>(text: &'a str, fields: &[Name]) -> Result<Rows<'a>> {
    let known: HashSet<String> = fields.iter().map(|field| spelling(field)).collect();
    let layouts = SEPARATORS.iter().rev().filter_map(|separator| layout(text, *separator, &known));
    let Layout { separator, above, .. } = layouts.max_by_key(|layout| layout.score).context("it has no header")?;
    let mut records = records(text, separator);
    let title = records.by_ref().take(above).last();
    let (header_line, header) = records.next().context("it has no header")?;
    let header = header.map_err(|why| anyhow!("line {header_line}: {why}"))?;
    let names = names(&header, fields).with_context(|| format!("line {header_line}"))?;
    let is_guess = !names.iter().flatten().any(|name| fields.contains(name));
    if let Some((line, Ok(title))) = title.filter(|_| is_guess && separator == b',' && is_padded(&header)) {
        ensure!(
            filled(&title) > 1,
            "line {line} may be a title, or the name of one column with commas in it; remove a title, or quote the cells"
        );
    }
    let guessed_header = is_guess.then(|| names.iter().flatten().cloned().collect());
    let sample: Vec<_> = self::records(text, separator).take(SAMPLE).filter_map(|(_, it)| it.ok()).collect();
    let has_decimals = |mark| sample.iter().flatten().any(|cell| matches!(digits_after(cell, mark), Some(1 | 2 | 4..)));
    let has_decimal_commas = has_decimals(',') || (separator == b';' && !has_decimals('.'));
    let trims = is_padded(&header);
    let rows = records.filter(move |(_, record)| header.len() == 1 || record.as_ref() != Ok(&header));
    let read = move |record: StringRecord| match record.iter().find(|it| has_decimal_commas && may_be_thousands(it)) {
        Some(cell) => Err(format!(
            "`{cell}` has two readings in a file that may have decimal commas; leave the point out, or make it a comma"
        )),
        None => object(&names, &record, trims, header_line),
    };
    Ok(Rows {
        rows: Box::new(rows.map(move |(line, record)| Row { line, input: record.and_then(&read) })),
        text_cells: true,
        title_above: (above > 0).then_some(header_line),
        guessed_header,
    })
}

/// The rows that hold any text. After a quote that is never closed, reading goes on with the next line.
fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let read = move |from: usize| {
        // With a last line end, an open quote always swallows one.
        let source = text.as_bytes()[from..].chain(&b"\n"[..]);
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(source)
    };
    let (mut reader, mut base, mut at, mut line, mut strays) = (read(0), 0, 0, 1, 0);
    std::iter::from_fn(move || {
        loop {
            let mut record = StringRecord::new();
            reader.read_record(&mut record).ok().filter(|is_read| *is_read)?;
            let whole = &text[at..text.len().min(base + reader.position().byte() as usize)];
            let raw = whole.trim_start_matches('\n');
            let first = line + whole.len() - raw.len();
            (at, line) = (at + whole.len(), line + whole.matches('\n').count());
            let is_open =
                |cell: &str| cell.contains('\n') && !raw.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
            if record.iter().any(is_open) {
                strays += 1;
                if strays > MOST_STRAY_QUOTES {
                    return Some((first, Err(format!("a quote is never closed, and swallows all before line {line}"))));
                }
                base = at - raw.split_once('\n').map_or(0, |(_, rest)| rest.len());
                (reader, at, line) = (read(base), base, first + 1);
                return Some((first, Err("a quote is never closed".to_owned())));
            }
            if filled(&record) > 0 {
                return Some((first, Ok(record)));
            }
        }
    })
}

/// `a, b` pads its cells as well as its names.
fn is_padded(record: &StringRecord) -> bool {
    record.iter().any(|cell| cell != cell.trim() && !cell.trim().is_empty())
}

fn filled(record: &StringRecord) -> usize {
    record.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// How many digits follow the mark, in a cell that is a number with one such mark.
fn digits_after(cell: &str, mark: char) -> Option<usize> {
    let (whole, fraction) = cell.trim().split_once(mark)?;
    (whole.parse::<i64>().is_ok() && fraction.bytes().all(|digit| digit.is_ascii_digit())).then_some(fraction.len())
}

fn may_be_thousands(cell: &str) -> bool {
    digits_after(cell, '.') == Some(3)
        && cell.trim().parse().is_ok_and(|number: f64| (1.0..1000.0).contains(&number.abs()))
}

fn spelling(name: &str) -> String {
    name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "")
}

fn layout(text: &str, separator: u8, known: &HashSet<String>) -> Option<Layout> {
    let sample: Vec<StringRecord> =
        records(text, separator).take(SAMPLE).map(|(_, it)| it.unwrap_or_default()).collect();
    let matches = |record: &StringRecord| known.intersection(&record.iter().map(spelling).collect()).count();
    let most = sample.iter().map(matches).max()?;
    let last = sample.last()?;
    // As in `Loans, May` above `object,days`, which is no row since `days` is no number.
    let is_prose = |at: usize| {
        let [record, next, rows @ ..] = &sample[at..] else { return false };
        let is_number = |row: &StringRecord, column| row.get(column).is_some_and(|it| it.parse::<f64>().is_ok());
        let is_named = |column| !is_number(next, column) && rows.iter().all(|row| is_number(row, column));
        is_padded(record) && !is_padded(next) && !rows.is_empty() && (0..next.len()).any(is_named)
    };
    let is_title = |at: usize, record: &StringRecord| match filled(record) {
        0 => false,
        1 => filled(last) > 1 && (record.len() != 2 || !record[0].trim().is_empty()),
        _ => sample.iter().filter(|other| other.len() == record.len()).count() * 4 < sample.len() || is_prose(at),
    };
    let is_header = |(at, record)| if most > 0 { matches(record) == most } else { !is_title(at, record) };
    let above = sample.iter().enumerate().position(is_header)?;
    let (header, rows) = (&sample[above], &sample[above + 1..]);
    // Under a wrong separator every row fits one column, which proves nothing.
    let fitting = rows.iter().filter(|row| row.len() == header.len() && (most > 0 || row.len() > 1)).count();
    let is_split = header.len() > 1;
    Some(Layout {
        separator,
        above,
        score: (most, if is_split { sample.len() + fitting } else { fitting }, header.len()),
    })
}

/// Each column's name, spelled as the workflow spells it.
fn names(header: &StringRecord, fields: &[Name]) -> Result<Vec<Option<Name>>> {
    let mut seen = HashSet::new();
    let name = |cell: &str| {
        let cell = cell.trim();
        let mut alike = fields.iter().filter(|field| spelling(field) == spelling(cell));
        let name = match (alike.next(), alike.next()) {
            _ if cell.is_empty() => return Ok(None),
            (Some(field), None) if !header.iter().any(|other| other.trim() == field) => field.clone(),
            _ => cell.into(),
        };
        ensure!(seen.insert(name.clone()), "the header has the column `{name}` twice; rename one");
        Ok(Some(name))
    };
    header.iter().map(name).collect()
}

fn object(names: &[Option<Name>], record: &StringRecord, is_padded: bool, header_line: usize) -> Result<Json, String> {
    let named = names.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let header = || format!("the header on line {header_line} has {named} cells, and this row {}", record.len());
    if record.len() < named {
        return Err(header());
    }
    if record.iter().skip(names.len()).any(|cell| !cell.trim().is_empty()) {
        return Err(format!("{}; quote a cell that holds the separator, or remove a title", header()));
    }
    let cells = names.iter().zip(record).zip(1..).filter_map(|((name, cell), column)| {
        let cell = if is_padded { cell.trim() } else { cell };
        let name = name.clone().or_else(|| (!cell.is_empty()).then(|| format!("column {column}").into()))?;
        Some((name, Json::of(&cell)))
    });
    Ok(Json::object(&cells.collect::<Vec<_>>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, fields: &[&str]) -> Vec<String> {
        let fields: Vec<Name> = fields.iter().map(|field| Name::from(*field)).collect();
        let show = |row: Row| row.input.map_or_else(|why| format!("{}: {why}", row.line), |json| json.to_string());
        rows(text, &fields).unwrap().rows.map(show).collect()
    }

    #[test]
    fn usual_forms_give_the_same_rows() {
        let clean = [r#"{"Name":"a, b","Size":"1"}"#, r#"{"Name":"c","Size":"2"}"#];
        for text in [
            "Name,Size\n\"a, b\",1\nc,2",
            "Name;Size\na, b;1\n;\n\nc;2\n",
            "Name\tSize\t\na, b\t1\t\nc\t2\t\n",
            "Report, May;\n\nName;Size\na, b;1\nName;Size\nc;2\n",
            "Report, May\nName,Size\n\"a, b\",1\nc,2",
            "sep=;\nName ; Size\na, b ; 1\nc ; 2\n",
        ] {
            assert_eq!(read(text, &["Name"]), clean, "{text}");
            assert_eq!(read(text, &[]), clean, "{text}");
        }
        assert_eq!(read("NAME,size\n\"a, b\",1\nc,2", &["Name", "Size"]), clean);
    }

    #[test]
    fn one_column_keeps_its_commas() {
        assert_eq!(read("text\nyes, please\nno, thanks\n", &["text"])[0], r#"{"text":"yes, please"}"#);
    }

    #[test]
    fn a_bad_row_names_its_line_and_costs_no_other() {
        let rows = read("a,b\n1,2\n\n3\n4,5,6\n7,8\n9,\"open\n10,11\n", &["a"]);
        assert!(rows[1].starts_with("4: the header") && rows[2].contains("this row 3; quote"), "{rows:?}");
        assert_eq!(rows[3..], [r#"{"a":"7","b":"8"}"#, "7: a quote is never closed", r#"{"a":"10","b":"11"}"#]);
        let rows = read("a,b\n\"open,1\nx,2\n\"y, z\",3\n\"two\n\"\"lines\",4\nlast,\"5", &["a"]);
        assert_eq!(rows[..3], ["2: a quote is never closed", r#"{"a":"x","b":"2"}"#, r#"{"a":"y, z","b":"3"}"#]);
        assert_eq!(rows[3..], [r#"{"a":"two\n\"lines","b":"4"}"#, "7: a quote is never closed"]);
    }

    #[test]
    fn sentences_under_one_word_are_not_guessed() {
        let error = rows("question\nHello, may I?\nYes, and when?\n", &[]).err().unwrap();
        assert!(error.to_string().contains("line 1 may be a title"));
    }

    #[test]
    fn a_point_among_decimal_commas_is_not_guessed() {
        assert!(read("a;b\n40,5;1.500\n", &[])[0].contains("two readings"));
        assert!(read("a;b\n40;1.500\n", &[])[0].contains("two readings"));
        assert_eq!(read("a;b\n40.5;1.500\n", &[]), [r#"{"a":"40.5","b":"1.500"}"#]);
    }

    #[test]
    fn a_repeated_column_is_refused() {
        assert!(format!("{:#}", rows("a,b,a\n1,2,3", &[]).err().unwrap()).contains("`a` twice"));
    }
}
