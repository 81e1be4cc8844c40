"""What an expression is computed from, found without evaluating it."""

from collections.abc import Collection, Iterable, Iterator

from hepuq.events import _conventions as conventions
from hepuq.events._building import stored_collection
from hepuq.events._vocabulary import Declaration, Vocabulary
from hepuq.expressions import Node, names_in, parse


def nodes(node: Node) -> Iterator[Node]:
    yield node
    for operand in node.operands:
        yield from nodes(operand)


def expanded(text: str, vocabulary: Vocabulary) -> Iterator[Node]:
    """The nodes of an expression, and of the definitions that it builds on."""
    texts = [text]
    for each in texts:
        for node in nodes(parse(each)):
            yield node
            definition = vocabulary.definitions.get(node.value) if node.kind == "name" else None
            if definition and isinstance(definition.value, str) and definition.value not in texts:
                texts.append(definition.value)


def is_unconditional(text: str) -> bool:
    """Whether it is plain arithmetic, and so does the same to every event."""
    return all(node.kind not in ("call", "choice", "compare", "logic") for node in nodes(parse(text)))


def as_texts(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


class Reach:
    """The declared names and the branches that some expressions may read."""

    def __init__(self, texts: Iterable[str], vocabulary: Vocabulary, names: Collection[str]) -> None:
        self.declared: set[str] = set()
        self.branches: set[str] = set()
        self._vocabulary, self._names = vocabulary, names
        self._words: set[str] = set()
        self._pending = [name for text in texts for name in self._named_in(text)]
        while self._pending:
            self._visit(self._pending.pop())
        for name in self.declared & set(vocabulary.objects):
            self.branches |= self._stored_fields(name, vocabulary.objects[name])

    def _named_in(self, text: str) -> set[str]:
        if text in self._names:
            return {text}
        self._words |= {node.value for node in nodes(parse(text)) if node.kind in ("name", "attribute")}
        return names_in(text)

    def _visit(self, name: str) -> None:
        if name in self._names:
            self.branches.add(name)
        head = name.split(".")[0]
        if head not in self._vocabulary or head in self.declared:
            return
        self.declared.add(head)
        if declaration := self._vocabulary.objects.get(head):
            texts = [*declaration.sources, *filter(None, [declaration.where])]
            texts += [text for given in declaration.fields.values() for text in as_texts(given)]
        elif isinstance(value := self._vocabulary.definitions[head].value, str):
            texts = [value]
        else:
            self._words |= value.words
            self._pending += [*value.words, *(each for each in self._names if set(each.split(".")) <= value.words)]
            return
        self._pending += [each for text in texts for each in self._named_in(text)]

    def _stored_fields(self, name: str, declaration: Declaration) -> set[str]:
        """Those of the momentum that are not given by hand, and any other that is named."""
        found = set()
        for source in declaration.sources:
            collection = stored_collection(source, name, self._vocabulary)
            for field, branch in (conventions.collection_fields(collection, self._names) if collection else {}).items():
                if field in declaration.fields:
                    read = any(field in names_in(text) for text in as_texts(declaration.fields[field]))
                else:
                    read = field in self._words or field in (*conventions.MOMENTUM, "charge", "pdgId")
                found |= {branch} if read else set()
        return found
