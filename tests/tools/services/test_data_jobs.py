"""Whole jobs through the daemon. Each file is made from what the tools returned."""

import re

from tests.fakes.data_services import KEY, DataServices
from tests.fakes.model_server import Say


def results(request):
    return "\n".join(message["text"] for message in request.messages if message["role"] == "tool")


def analysis(request):
    return Say(calls=[("write_file", {"file_path": "analysis.md", "content": results(request)})])


def review(request):
    titles = re.findall(r"^\d+\. (.*)", results(request), re.MULTILINE)
    sources = [{"title": titles[0], "url": re.search(r"doi: (\S+)", results(request))[1]}]
    document = {"output_path": "out/review.tex", "content": [{"type": "enumerate", "items": titles}]}
    return Say(calls=[("documents__generateLatex", document | {"bibliography": sources})])


def test_a_company_analysis_and_a_review_of_the_most_cited_papers(world, model):
    with DataServices() as fake:
        world.env |= {"FMP_API_KEY": KEY, "FMP_BASE_URL": f"{fake.url}/fmp"}
        world.env |= {"OPENALEX_BASE_URL": f"{fake.url}/openalex"}
        lookups = [(f"fmp__{name}", {"symbol": "ACME"}) for name in ("quote", "profile", "financialStatements")]
        model.queue(Say(calls=lookups), analysis, "Analysed.")
        assert "Analysed." in world.cli("run", "Analyse Acme.").stdout
        search = ("openalex__works", {"query": "graphene", "sort": "cited_by_count:desc"})
        model.queue(Say(calls=[search]), review, "Reviewed.")
        assert "Reviewed." in world.cli("run", "Review the most cited papers on graphene.").stdout

    written = (world.workspace / "analysis.md").read_text()
    assert all(fact in written for fact in ("price: 12.5", "sector: Industrials", "revenue,900,800"))
    source = (world.workspace / "out/review.tex").read_text()
    assert "\\item Graphene \\& 100\\% of C\\_60\n\\item Graphene, briefly" in source
    assert r"https://doi.org/10.1/g\_2" in source
    assert "eodhd__eod" not in model.requests[0].tool_names
    assert not any(KEY.encode() in request.raw for request in model.requests)
