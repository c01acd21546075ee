"""What the fields of an XML body leave out: namespaces, and the order of each element's content."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator

from flowtap_store.codecs.xml import parse_body
from flowtap_store.codecs.xml_tree import XmlElement, is_namespace_declaration, local_name
from flowtap_store.model.content import Content
from flowtap_store.model.json_values import Path


def xml_layout(content: Content, path: Path, is_ignored: Callable[[Path], bool]) -> Iterator[tuple[Path, str]]:
    """Yield the `#namespace` and `#order` fields of a body that is at `path`. Prefixes and indents change neither."""
    root = parse_body(content).root
    return _layout(root, (*path, root.name), ChainMap(), is_ignored)


def _layout(
    element: XmlElement, path: Path, outer_attributes: ChainMap[str, str], is_ignored: Callable[[Path], bool]
) -> Iterator[tuple[Path, str]]:
    attributes = outer_attributes.new_child(element.written_attributes)
    namespace = _namespace(element.written_name, attributes)
    if namespace:
        yield (*path, "#namespace"), namespace
    for name in element.written_attributes:
        if ":" in name and not is_namespace_declaration(name):
            yield (*path, f"@{local_name(name)}", "#namespace"), _namespace(name, attributes)

    order = []
    texts_seen = 0
    for child, child_path in _children(element, path):
        if is_ignored(child_path):
            continue
        if "".join(element.texts[texts_seen : child.texts_before]).strip():
            order.append("#text")
        texts_seen = child.texts_before
        order.append(child.name)
        yield from _layout(child, child_path, attributes, is_ignored)
    if len(set(order)) > 1:
        yield (*path, "#order"), " ".join(order)


def _children(element: XmlElement, path: Path) -> Iterator[tuple[XmlElement, Path]]:
    """Yield each child with the path of its field. A repeated name has an index."""
    totals = Counter(child.name for child in element.children)
    seen: Counter[str] = Counter()
    for child in element.children:
        if totals[child.name] == 1:
            yield child, (*path, child.name)
        else:
            yield child, (*path, child.name, seen[child.name])
        seen[child.name] += 1


def _namespace(written_name: str, attributes: ChainMap[str, str]) -> str:
    """Return the namespace of a name, or its prefix if that is not declared."""
    prefix = written_name.rpartition(":")[0]
    if prefix:
        return attributes.get(f"xmlns:{prefix}", prefix)
    return attributes.get("xmlns", "")
