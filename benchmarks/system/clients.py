"""Rerank through `ranker serve` on loopback, with the real clients of other tools.

pip install ".[serve,clients]"
python -m benchmarks.system.clients

`ranker` is taken from PATH, so the clients may have an environment of their own.
"""

import os
import sys
from importlib.metadata import version

from benchmarks.timing import print_table, start_server

# Otherwise these two contact their makers when they are imported.
os.environ |= {"HAYSTACK_TELEMETRY_ENABLED": "False", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

API_KEY = "benchmark"
QUERY = "patch a bicycle tyre"
TEXTS = ["Knead the dough.", "To patch a bicycle tyre, first find the hole.", "A bicycle bell."]


def rerank_with_cohere(url: str) -> str:
    import cohere

    client = cohere.ClientV2(api_key=API_KEY, base_url=url)
    return TEXTS[client.rerank(model="any", query=QUERY, documents=TEXTS).results[0].index]


def rerank_with_cohere_v1(url: str) -> str:
    import cohere

    client = cohere.Client(api_key=API_KEY, base_url=url)
    response = client.rerank(query=QUERY, documents=TEXTS, return_documents=True)
    return response.results[0].document.text


def rerank_with_haystack(url: str) -> str:
    from haystack import Document
    from haystack.utils import Secret
    from haystack_integrations.components.rankers.jina import JinaRanker

    ranker = JinaRanker(api_key=Secret.from_token(API_KEY), base_url=f"{url}/v1/rerank")
    return ranker.run(QUERY, [Document(content=text) for text in TEXTS])["documents"][0].content


def rerank_with_litellm(url: str) -> str:
    import litellm

    response = litellm.rerank("hosted_vllm/any", QUERY, TEXTS, api_base=url, api_key=API_KEY)
    return response.results[0]["document"]["text"]


def rerank_with_llama_index_jina(url: str) -> str:
    from llama_index.postprocessor.jinaai_rerank import JinaRerank

    return select_best_node(JinaRerank(top_n=0, base_url=f"{url}/v1", api_key=API_KEY))


def rerank_with_llama_index_tei(url: str) -> str:
    from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

    return select_best_node(TextEmbeddingInference(base_url=url, auth_token=f"Bearer {API_KEY}"))


def select_best_node(postprocessor) -> str:
    from llama_index.core.schema import NodeWithScore, TextNode

    nodes = [NodeWithScore(node=TextNode(text=text)) for text in TEXTS]
    return postprocessor.postprocess_nodes(nodes, query_str=QUERY)[0].text


CLIENTS = [
    ("Cohere `ClientV2`", "cohere", rerank_with_cohere),
    ("Cohere `Client`", "cohere", rerank_with_cohere_v1),
    ("Haystack `JinaRanker`", "jina-haystack", rerank_with_haystack),
    ("LiteLLM `hosted_vllm`", "litellm", rerank_with_litellm),
    ("LlamaIndex Jina", "llama-index-postprocessor-jinaai-rerank", rerank_with_llama_index_jina),
    ("LlamaIndex TEI", "llama-index-postprocessor-tei-rerank", rerank_with_llama_index_tei),
]

if __name__ == "__main__":
    with start_server(["ranker", "serve", "--threads", 1], API_KEY) as (server_url, _):
        rows = [
            [name, version(package), "yes" if rerank(server_url) == TEXTS[1] else "NO"]
            for name, package, rerank in CLIENTS
        ]
    print_table(["Client", "Version", "Ranks the relevant text first"], rows)
    sys.exit(any(row[-1] != "yes" for row in rows))
