// The layout of a PDF export. The text arrives as JSON and is only ever placed as strings, so none of it is evaluated.

#let data = json(bytes(sys.inputs.data))
#let (muted, rule, well) = (rgb("#646673"), rgb("#d3d4db"), rgb("#f5f5f7"))
#let tones = (input: rgb("#3478d4"), reply: rgb("#2c9664"))

#set document(title: data.title)
#set page(paper: "a4", margin: (x: 20mm, y: 22mm), footer: context {
  align(center, text(8pt, muted, counter(page).display("1 / 1", both: true)))
})
#set text(10pt, font: data.fonts, top-edge: 0.72em, fill: rgb("#1a1b22"))
#set par(leading: 0.7em, spacing: 1.15em)
#show heading: set block(above: 1.5em, below: 0.85em)
#show link: set text(rgb("#4a51d4"))
#show link: underline.with(offset: 2pt, stroke: 0.4pt)
#show raw: set text(font: ("DejaVu Sans Mono", ..data.fonts), size: 1.06em, dir: ltr)
#show raw.where(block: false): highlight.with(fill: rgb("#ededf1"), extent: 1pt, radius: 2pt)
#show raw.where(block: true): set block(width: 100%, fill: well, inset: 8pt, radius: 4pt)
#set raw(tab-size: 4)

// A word that is longer than its line would run off the page. An empty box lets it break, and adds no character.
#let breaking(longest, body) = {
  show regex("[!-~\u{a1}-\u{52f}\u{2010}-\u{25ff}]{" + str(longest) + ",}"): word => {
    word.text.clusters().chunks(4).map(array.join).join(box())
  }
  body
}

#let draw(node) = {
  if type(node) == str { return node }
  let (tag, attributes, ..children) = node
  if tag == "pre" { return raw(children.join(default: ""), block: true, lang: attributes.at("language", default: none)) }
  if tag == "code" { return raw(children.join(default: "")) }
  if tag == "hr" { return line(length: 100%, stroke: 0.5pt + rule) }

  let parts = ()
  for child in children { parts.push(draw(child)) }
  if tag in ("tr", "thead", "tbody") { return parts.flatten() }
  let body = if tag != "table" { [#parts.join()] }
  let rtl-text = attributes.at("rtl", default: none)
  set text(dir: if rtl-text { rtl } else { ltr }) if rtl-text != none
  set text(lang: attributes.at("lang", default: "en")) if "lang" in attributes

  if tag == "p" { block(width: 100%, par(body)) }
  else if tag == "strong" { strong(body) }
  else if tag == "em" { emph(body) }
  else if tag == "s" { strike(body) }
  else if tag == "a" { link(attributes.href, body) }
  else if tag.match(regex("^h[1-6]$")) != none { heading(level: int(tag.at(1)), block(width: 100%, body)) }
  else if tag == "ul" { list(spacing: 0.8em, ..parts) }
  else if tag == "ol" { enum(spacing: 0.8em, start: attributes.at("start", default: 1), ..parts) }
  else if tag == "li" { set par(spacing: 0.8em); body }
  else if tag == "blockquote" {
    let side = if rtl-text == true { "right" } else { "left" }
    block(width: 100%, stroke: ((side): 1.5pt + rule), inset: ((side): 10pt, y: 3pt), text(muted, body))
  }
  else if tag == "th" { strong(body) }
  else if tag == "table" {
    let sides = (left: left, center: center, right: right, start: start)
    set text(0.88em)
    breaking(attributes.longest, table(
      columns: attributes.aligns.len(),
      align: attributes.aligns.map(name => sides.at(name)),
      inset: 5pt,
      stroke: (_, row) => (bottom: if row == 0 { 0.8pt + muted } else { 0.4pt + rule }),
      table.header(..parts.first()),
      ..parts.slice(1).flatten(),
    ))
  }
  else if tag == "title" { block(below: 0.9em, width: 100%, text(15pt, strong(body))) }
  else if tag == "label" { block(sticky: true, below: 0.7em, text(8.5pt, muted, body)) }
  else if tag == "section" {
    let tone = tones.at(attributes.kind, default: rule)
    block(width: 100%, above: 1.6em, stroke: (left: 2pt + tone), inset: (left: 10pt, y: 3pt), body)
  }
  else { body }
}

#breaking(40, for node in data.nodes { draw(node) })
