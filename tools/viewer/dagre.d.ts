// The part of dagre that graph.js uses. It is undefined if troupe was built without it.
interface Point { x: number, y: number }
interface Size { width: number, height: number }

declare const dagre: undefined | {
    graphlib: {
        Graph: new () => {
            setGraph(options: object): void,
            graph(): Size,
            setNode(id: string, size: Size): void,
            node(id: string): Point,
            setEdge(from: string, to: string, label: object): void,
            edge(from: string, to: string): Point & { points: Point[] },
        },
    },
    layout(graph: object): void,
};
