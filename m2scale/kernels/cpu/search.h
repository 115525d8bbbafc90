// Beam search and sampling with the ordinary decoder. Their results are those of search/beam.py and search/sampling.py.
// A worker decodes about ROW_BLOCK hypotheses together, and takes a new sentence as soon as there is room for it.
#pragma once
#include <omp.h>

#include "ranking.h"
#include "stack.h"

constexpr Int MAX_BEAM = 64;  // as in search/beam.py

struct Decoder {
    Stack stack;
    const float *tokens, *positions;  // an input state is input_norm(token_scale × token + position)
    double token_scale;
    Norm input_norm, final_norm;  // either may have null weights
    const Int* prefix;            // the tokens that are read before the first prediction
    Int prefix_length;
    Linear logits;
};

struct Job {
    Decoder decoder;
    const float* memory;
    const Int *starts, *lengths, *limits;  // of each sentence: its rows of the memory, and its most tokens
    Int sentences, beam, no_repeat, candidates;
    double length_penalty, top_p;
    const uint64_t* seeds;  // if given, each sentence is sampled from the nucleus of `top_p` among the `candidates`
    // The results, [sentences, beam], best first. A hypothesis's tokens go to `written` from its offset.
    const Int* offsets;
    int32_t* written;
    Int* counts;  // of tokens; left as it is where there is no hypothesis
    double* scores;
};

// A token of a hypothesis, followed in memory by its keys and values. Hypotheses share the nodes of their common
// prefix, so nothing is copied when a beam is reordered.
struct alignas(64) Node {
    Node* parent;
    Int token, depth, users;  // the first node has depth 0

    float* key_values() { return (float*)(this + 1); }
};

class Nodes {
    Int bytes;
    Node* unused = nullptr;

  public:
    explicit Nodes(Int floats) : bytes(sizeof(Node) + floats * sizeof(float)) {}

    ~Nodes() {
        while (unused) operator delete(std::exchange(unused, unused->parent), CACHE_LINE);
    }

    [[gnu::noinline]] Node* extend(Node* parent, Int token) {
        Node* node = unused ? std::exchange(unused, unused->parent) : (Node*)operator new(bytes, CACHE_LINE);
        *node = {parent, token, parent ? parent->depth + 1 : 0, 1};
        if (parent) parent->users++;
        return node;
    }

    [[gnu::noinline]] void release(Node* node) {
        while (node && --node->users == 0) {
            Node* parent = std::exchange(node->parent, unused);
            unused = std::exchange(node, parent);
        }
    }
};

struct Hypothesis {
    Node* last;
    double score;  // the log-probability while it is live, and the final score once it has finished
};

struct Sentence {
    Int number, live_count = 0, finished_count = 0;  // a slot with no live hypothesis is free
    Hypothesis live[MAX_BEAM], finished[MAX_BEAM];
    Scratch<float> key_values;
    Scratch<float*> key_rows;
};

class Worker {
    const Job& job;
    const Decoder& decoder;
    Int& next_sentence;  // shared by the workers
    Int room;            // in hypotheses
    Pass pass;
    Ranking ranking;
    Nodes nodes;
    Sentence slots[ROW_BLOCK];
    Scratch<float> states;
    Scratch<Token> tokens;
    Scratch<float*> ancestors;
    Scratch<Ban> bans;
    Scratch<Int> history;

    Int length_of(const Node* last) const { return last->depth + 1 - decoder.prefix_length; }

    template <class T> void write_tokens(const Node* last, T* out) const {
        for (Int i = length_of(last); i > 0; last = last->parent) out[--i] = last->token;
    }

    void refill() {
        Int rows = 0;
        for (Sentence& slot : slots) rows += slot.live_count && !slot.finished_count ? job.beam : slot.live_count;
        for (Sentence& slot : slots) {
            if (slot.live_count || (rows && rows + job.beam > room)) continue;
            if ((slot.number = __atomic_fetch_add(&next_sentence, 1, __ATOMIC_RELAXED)) >= job.sentences) return;
            Int keys = job.lengths[slot.number], stride = pass.key_value_floats();
            pass.project_memory(job.memory + job.starts[slot.number] * decoder.stack.width, keys, slot.key_values.fit(keys * stride));
            slot.key_rows.fit(keys);
            for (Int j = 0; j < keys; j++) slot.key_rows.data[j] = slot.key_values.data + j * stride;
            slot.live[slot.live_count++] = {nodes.extend(nullptr, decoder.prefix[0]), 0};
            rows += job.beam;
        }
    }

    void embed(const Node* node, float* out) const {
        Int width = decoder.stack.width;
        const float *token = decoder.tokens + node->token * width, *position = decoder.positions + node->depth * width;
        for (Int i = 0; i < width; i += LANES) store(out + i, load(token + i) * float(decoder.token_scale) + load(position + i));
        if (decoder.input_norm.weight) layer_norm(out, nullptr, decoder.input_norm, width, out);
    }

    // Adds the tokens that would complete an n-gram which the hypothesis has already. Returns the new end of the list.
    Ban* ban_repeats(const Node* last, Int row, Ban* out) {
        Int length = length_of(last), context = job.no_repeat - 1, *said = history.fit(length);
        write_tokens(last, said);
        for (Int start = 0; start + context < length; start++)
            if (!std::memcmp(said + start, said + length - context, context * sizeof(Int))) *out++ = {row, said[start + context]};
        return out;
    }

    void finish(Sentence& sentence, Node* last, double score) {
        Int place = sentence.finished_count;
        if (place < job.beam) sentence.finished_count++;
        else if (score > sentence.finished[--place].score) nodes.release(sentence.finished[place].last);
        else return;
        for (; place > 0 && sentence.finished[place - 1].score < score; place--) sentence.finished[place] = sentence.finished[place - 1];
        sentence.finished[place] = {last, score};
        last->users++;
    }

    // The functions below fill `next` with the hypotheses that go on, and return their number.
    Int extend_beam(Sentence& sentence, Int row, Hypothesis* next) {
        Int beam = job.beam, k = job.candidates, length = length_of(sentence.live[0].last) + 1, limit = job.limits[sentence.number];
        Choice best[2 * MAX_BEAM];  // here a choice's token numbers the candidates of the whole beam
        for (Int i = 0; i < 2 * beam; i++) best[i] = {-INFINITY, 0};
        for (Int h = 0; h < sentence.live_count; h++) {
            float so_far = sentence.live[h].score;
            const Choice* own = ranking.best(row + h);
            if (length > limit) insert(best, 2 * beam, {so_far + ranking.end_log_prob(row + h), int32_t(h * k)});
            else for (Int i = 0; i < k; i++)
                if (length > 1 || own[i].token != END) insert(best, 2 * beam, {so_far + own[i].log_prob, int32_t(h * k + i)});
        }
        Int count = 0;
        for (Int rank = 0; rank < 2 * beam && count < beam && best[rank].log_prob > -INFINITY; rank++) {
            Node* last = sentence.live[best[rank].token / k].last;
            Int token = length > limit ? END : ranking.best(row)[best[rank].token].token;
            if (token != END) next[count++] = {nodes.extend(last, token), best[rank].log_prob};
            else if (rank < beam) finish(sentence, last, best[rank].log_prob / std::pow(length, job.length_penalty));
        }
        if (sentence.finished_count < beam) return count;
        // A log-probability can only fall. The search ends once no hypothesis can win, and until then it drops
        // those that cannot enter the n-best list, which changes no result.
        double kindest = std::pow((job.length_penalty > 0 ? limit : length) + 1.0, job.length_penalty);
        bool can_win = beam > 1 && count && next[0].score / kindest > sentence.finished[0].score;
        while (count && !(can_win && next[count - 1].score / kindest > sentence.finished[beam - 1].score)) nodes.release(next[--count].last);
        return count;
    }

    Int extend_sample(Sentence& sentence, Int row, Hypothesis* next) {
        auto [last, total] = sentence.live[0];
        Int length = length_of(last), size = 0, drawn = 0;
        uint64_t hash = job.seeds[sentence.number] + length;  // as data/order.py's hash64
        hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9, hash = (hash ^ hash >> 27) * 0x94d049bb133111eb, hash ^= hash >> 31;
        const Choice* best = ranking.best(row);
        double mass = 0;
        while (size < job.candidates && mass < job.top_p) mass += std::exp(double(best[size++].log_prob));
        for (double left = hash / 0x1p64 * mass; drawn < size - 1 && (left -= std::exp(double(best[drawn].log_prob))) > 0;) drawn++;
        total += best[drawn].log_prob;
        if (best[drawn].token == END || length >= job.limits[sentence.number]) return finish(sentence, last, total / (length + 1)), 0;
        next[0] = {nodes.extend(last, best[drawn].token), total};
        return 1;
    }

    void replace_live(Sentence& sentence, const Hypothesis* next, Int count) {
        for (Int h = 0; h < sentence.live_count; h++) nodes.release(sentence.live[h].last);
        for (Int h = 0; h < count; h++) sentence.live[h] = next[h];
        if ((sentence.live_count = count)) return;
        for (Int rank = 0; rank < sentence.finished_count; rank++) {
            auto [last, score] = sentence.finished[rank];
            Int at = sentence.number * job.beam + rank;
            write_tokens(last, job.written + job.offsets[at]);
            job.counts[at] = length_of(last), job.scores[at] = score;
            nodes.release(last);
        }
        sentence.finished_count = 0;
    }

  public:
    Worker(const Job& job, Int& next_sentence, Int room, Int threads)
        : job(job), decoder(job.decoder), next_sentence(next_sentence), room(room), pass(decoder.stack, threads),
          ranking(decoder.logits, job.candidates, threads), nodes(pass.key_value_floats()) {}

    ~Worker() {
        for (Sentence& slot : slots) replace_live(slot, nullptr, 0);
    }

    // Adds a token to each live hypothesis. Returns false if there was none, and no sentence is left.
    bool step() {
        refill();
        Int width = decoder.stack.width, rows = 0, keys = 0;
        for (Sentence& slot : slots)
            if (slot.live_count) rows += slot.live_count, keys += slot.live_count * (slot.live[0].last->depth + 1);
        if (!rows) return false;

        float *x = states.fit(rows * width), **own = ancestors.fit(keys);
        Token* token = tokens.fit(rows);
        for (Sentence& slot : slots)
            for (Int h = 0; h < slot.live_count; h++, token++) {
                Node* last = slot.live[h].last;
                embed(last, x + (token - tokens.data) * width);
                *token = {last->depth, last->key_values(), {own, last->depth + 1}, {slot.key_rows.data, job.lengths[slot.number]}};
                for (Node* node = last; node; node = node->parent) own[node->depth] = node->key_values();
                own += last->depth + 1;
            }
        pass.run(x, tokens.data, rows, true);

        Int ranked = 0;  // rows that are still within the prefix need no logits
        Ban* ban = job.no_repeat ? bans.fit(keys) : nullptr;
        float* state = x;
        for (Sentence& slot : slots)
            for (Int h = 0; h < slot.live_count; h++, state += width) {
                if (length_of(slot.live[h].last) < 0) continue;
                if (job.no_repeat) ban = ban_repeats(slot.live[h].last, ranked, ban);
                if (decoder.final_norm.weight) layer_norm(state, nullptr, decoder.final_norm, width, state);
                std::memmove(x + ranked++ * width, state, width * sizeof(float));
            }
        if (ranked) ranking.run(x, ranked, bans.data, ban - bans.data);

        Int row = 0;
        for (Sentence& slot : slots) {
            if (!slot.live_count) continue;
            Hypothesis next[MAX_BEAM];
            Node* last = slot.live[0].last;
            Int count = 1;
            if (length_of(last) < 0) next[0] = {nodes.extend(last, decoder.prefix[last->depth + 1]), 0};
            else count = job.seeds ? extend_sample(slot, row, next) : extend_beam(slot, row, next), row += slot.live_count;
            replace_live(slot, next, count);
        }
        return true;
    }
};

// The workers of one job.
class Search {
    Int next_sentence = 0, count;
    Scratch<Worker*> workers;

  public:
    Search(const Job& job, Int threads) : count(job.sentences < threads ? 1 : workers_for(job.sentences * job.beam, threads)) {
        Int room = std::min(ROW_BLOCK, parts_of(job.sentences, count) * job.beam);
        workers.fit(count);
        for (Int i = 0; i < count; i++) workers.data[i] = new Worker(job, next_sentence, room, threads / count);
    }

    ~Search() {
        for (Int i = 0; i < count; i++) delete workers.data[i];
    }

    // Works for about this long, so that Python can notice an interrupt. Returns whether any work is left.
    bool advance(double seconds) {
        double deadline = omp_get_wtime() + seconds;
        bool is_unfinished = false;
        in_shares(count, count, [&](Int, Int, Int share) {
            while (workers.data[share]->step())
                if (omp_get_wtime() > deadline) return __atomic_store_n(&is_unfinished, true, __ATOMIC_RELAXED);
        });
        return is_unfinished;
    }
};
