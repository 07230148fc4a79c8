import json

OUTPUTS = [
    {"output_type": "stream", "text": ["2\n"]},
    {"output_type": "display_data", "data": {"image/png": "AAAA", "text/plain": "<Figure>"}},
]
NOTEBOOK = json.dumps({"cells": [{"cell_type": "code", "source": ["x = 2\n", "print(x)"], "outputs": OUTPUTS}]})


async def test_a_notebook_gives_its_cells_and_outputs(bench):
    bench.put("a.ipynb", NOTEBOOK)
    text = await bench.text("read_file", file_path="a.ipynb")
    assert "3\tx = 2\n4\tprint(x)\n5\t[Output of cell 1]\n6\t2\n" in text and "AAAA" not in text


async def test_only_its_json_counts_as_having_seen_it(bench):
    bench.put("a.ipynb", NOTEBOOK)
    assert not (await bench.run("read_file", file_path="a.ipynb")).effects.file_read
    assert (await bench.run("read_file", file_path="a.ipynb", raw=True)).effects.file_read


async def test_a_damaged_notebook_is_read_as_it_is(bench):
    bench.put("a.ipynb", '{"cells": [1')
    assert await bench.text("read_file", file_path="a.ipynb") == '1\t{"cells": [1'
